"""Pages that a process shares with its forks count once, however those come and go."""

import sys

import pytest

from tests.inside.harness import MIB, write_files, write_jobs
from tests.rig import wait_for

SCRIPT = """import multiprocessing, os, time
def wait(_=None):
    while not os.path.exists("open"):
        time.sleep(0.05)
def pool():
    return multiprocessing.get_context("fork").Pool(4)
shared = b"x" * (100 << 20)
open("grown", "w").close()
{body}
open("out", "w").write("end")
"""
BODIES = {
    "lasting workers": "pool().map(wait, range(4), 1)",
    "workers that come and go": """
while not os.path.exists("open"):
    with pool() as workers:
        workers.map(time.sleep, [0.3] * 4, 1)
""",
    "workers that keep what their parent has freed": """
workers = pool()
del shared
workers.map(wait, range(4), 1)
""",
    # The child has its parent's address space until it has opened the pipe and called exec.
    "a child of vfork": """
os.mkfifo("pipe")
os.system("(while [ ! -e open ]; do sleep 0.05; done; : > pipe) &")
open_pipe = (os.POSIX_SPAWN_OPEN, 9, "pipe", os.O_RDONLY, 0)
os.posix_spawnp("true", ["true"], {}, file_actions=[open_pipe])
""",
}


@pytest.mark.parametrize("case", BODIES)
def test_a_job_with_forks_has_the_size_of_its_pages(start, source, case):
    write_files(source, {"job.py": SCRIPT.format(body=BODIES[case])})
    write_jobs(source, {"out": f"{sys.executable} -S job.py"})
    build = start(memory_bytes=160 * MIB)
    step = build.begin("make")
    wait_for((source / "grown").exists, "the job to grow")
    seen = len(build.views) + 3
    wait_for(lambda: len(build.views) >= seen + 4 or step.done(), "a few reports")
    sizes = [view.memory_bytes // MIB for view in build.views[seen : seen + 4]]
    (source / "open").touch()
    assert step.result(60).exit_code == 0, build.said
    assert all(100 <= size < 150 for size in sizes), sizes

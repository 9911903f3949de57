"""Each case gives what it gives without Stoker: left alone, stopped, squeezed and starved."""

import contextlib
import os
import subprocess
import tempfile

import psutil
import pytest

from tests.inside.differential.cases import CASES
from tests.inside.differential.workspace import Ending, Workspace, snapshot
from tests.inside.harness import MIB
from tests.rig import require_program, require_tool, wait_for

QUICK = ("sorted-in-place", "shell-function-as-a-probe")


class Trial:
    def __init__(self, case, space, start):
        self.case, self.space, self._start = case, space, start

    def ending(self, exit_code):
        return Ending(exit_code, snapshot(self.space.source, self.case.volatile, self.case.also))

    @contextlib.contextmanager
    def governed(self, **options):
        build = self._start(jobs=self.case.jobs, source=self.space.source, **options)
        with contextlib.closing(build):
            yield build, build.begin(*self.case.argv, env=self.space.env)
        print(build.text, build.said, sep="\n")

    def undisturbed(self, **options):
        self.space.reset(gate_is_open=True)
        with self.governed(**options) as (_, step):
            return self.ending(step.result(600).exit_code)

    def wait_for_midpoint(self, build, step):
        wait_for(lambda: self.space.reached.exists() or step.done(), "the midpoint", 300)
        assert not step.done(), build.text

    def wait_until_grown(self, build):
        """A report that was made after the jobs had taken all their memory."""
        wanted = 3 if self.case.has_ballast else 1

        def have_grown():
            sizes = [
                hog.info["memory_info"].rss - hog.info["memory_info"].shared
                for hog in psutil.process_iter(["name", "cmdline", "memory_info"])
                if hog.info["name"] == "hog" and str(self.space.gate) in (hog.info["cmdline"] or ())
            ]
            return sum(size >= 30 * MIB for size in sizes) >= wanted

        wait_for(have_grown, "the jobs to grow")
        seen = len(build.views)
        return build.wait_until(
            lambda view: (
                len(build.views) > seen + 1
                and sum(job.memory_bytes > 29 * MIB for job in view.jobs) >= wanted
            ),
            "a report of the jobs",
        )

    def stopped_and_retried(self):
        self.space.reset(gate_is_open=False)
        with self.governed() as (build, step):
            self.wait_for_midpoint(build, step)
            before = set(self.case.files) & set(snapshot(self.space.source))
            build.link.stop()
            step.result(120)
        missing = {*before, *self.case.keeps} - set(snapshot(self.space.source))
        assert not missing, f"a stop took files away:\n{build.said}"
        self.space.gate.touch()
        with self.governed() as (_, step):
            return self.ending(step.result(600).exit_code)

    def squeezed(self):
        self.space.reset(gate_is_open=False)
        with self.governed() as (build, step):
            self.wait_for_midpoint(build, step)
            view = self.wait_until_grown(build)
            # Room for the largest job, and for whatever starts the jobs.
            sizes = sorted(job.memory_bytes for job in view.jobs)
            limit = view.memory_bytes - sum(sizes[:-1]) + 12 * MIB
            build.control(memory_bytes=limit)
            build.wait_until(lambda view: view.limit_bytes == limit, "the limit")
            if self.case.has_ballast:
                wait_for(lambda: "was ended" in build.said, "an eviction")
            # What is still to come may be larger than anything so far.
            build.control(memory_bytes=None)
            build.wait_until(lambda view: view.limit_bytes != limit or step.done(), "more room")
            self.space.gate.touch()
            return self.ending(step.result(600).exit_code)

    def on_a_busy_cpu(self):
        one_cpu = ["taskset", "-c", str(min(os.sched_getaffinity(0)))]
        nice = ["nice", "-n", "15" if self.case.is_costly else "5"]
        with subprocess.Popen([*one_cpu, *nice, "sh", "-c", "while :; do :; done"]) as rival:
            try:
                return self.undisturbed(prefix=one_cpu)
            finally:
                rival.kill()


@pytest.fixture
def trial(name, tmp_path, hog, server, start, cleanup):
    case = CASES[name]
    for program in case.needs:
        require_program(program)
    space = Workspace(tmp_path, hog, case.files)
    space.env["SERVER"] = server
    if name == "tmpdir-in-memory":
        space.env["TMPDIR"] = cleanup.enter_context(tempfile.TemporaryDirectory(dir="/dev/shm"))
    if name == "bazel":
        folder = require_tool("bazel/bin/bazel").parent
        space.env.update(PATH=f"{folder}:{space.env['PATH']}", CONDA_PREFIX=str(folder.parent))
    return Trial(case, space, start)


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=() if n in QUICK else pytest.mark.heavy) for n in CASES]
)
def test_a_governed_build_gives_what_the_plain_one_gives(trial):
    argv = trial.case.argv
    plain = trial.ending(trial.space.build_plainly(argv))
    assert plain.exit_code == trial.case.exit_code
    assert trial.space.reached.exists()

    assert not trial.undisturbed().differences(plain)
    assert not trial.squeezed().differences(plain)
    assert not trial.on_a_busy_cpu().differences(plain)
    retried = trial.stopped_and_retried()
    if retried != plain:
        assert trial.case.appends, retried.differences(plain)
        parallel = [*argv, f"-j{trial.case.jobs}"]
        assert not retried.differences(trial.ending(trial.space.stop_and_build_plainly(parallel)))

"""A real agent behind a real link, without a supervisor."""

import concurrent.futures
import contextlib
import os
import shlex
import subprocess
from pathlib import Path

import msgspec
import psutil

from tests.rig import require_program, wait_for
from tui.config.settings import Settings
from tui.model.governor import Controls, GovernorStatus
from tui.model.plan import Plan, Step
from tui.runtimes.local import LocalRuntime
from tui.supervisor.agent.client import AgentClient

MIB = 1 << 20
WHOLE = "begin end\n"


class Cap:
    """A memory limit on a child of this process's own cgroup."""

    def __init__(self, folder, mib):
        self.folder = folder
        self.prefix = [
            "sh",
            "-c",
            f'echo $$ > {shlex.quote(str(folder))}/cgroup.procs; exec "$@"',
            "-",
        ]
        folder.mkdir()
        (folder / "memory.limit_in_bytes").write_text(str(mib * MIB))
        (folder / "memory.swappiness").write_text("0")

    @property
    def oom_kills(self):
        return int((self.folder / "memory.oom_control").read_text().split()[-1])

    def spawn(self, *argv, **options):
        return subprocess.Popen([*self.prefix, *map(str, argv)], **options)


class WrappedRuntime(LocalRuntime):
    """Starts the agent under `prefix`, and remembers its execs so that tests can break them."""

    grace_s = 30
    prefix = ()
    refuses = False

    def run(self, argv, **options):
        return super().run([*self.prefix, *argv], **options)

    def connect(self, argv):
        if self.refuses:
            raise OSError("the engine is away")
        self.channel = super().connect([*self.prefix, *argv])
        return self.channel


class Build:
    def __init__(self, source, run_id="run", cap=None, prefix=(), grace_s=30, **placement):
        self.source = source
        self.output = bytearray()
        self.notices = []
        self.views = [GovernorStatus()]
        self.controls = Controls()
        self.runtime = WrappedRuntime(
            Settings(source=str(source)), Plan(recipe="command", source=str(source)), run_id
        )
        self.runtime.prefix = [*(cap.prefix if cap else ()), *prefix]
        self.runtime.grace_s = grace_s
        launched = self.runtime.launch(lambda _: None)
        self.runtime._placement = msgspec.structs.replace(launched, **placement)
        self.link = AgentClient(
            self.runtime,
            Path(launched.work).parent,
            on_governing=self.views.append,
            on_notice=self.notices.append,
        )
        self._pool = concurrent.futures.ThreadPoolExecutor(1)

    @property
    def text(self):
        return self.output.decode(errors="replace")

    @property
    def said(self):
        return "\n".join(notice.text for notice in self.notices)

    @property
    def journal(self):
        """What the agent has written down about unfinished outputs."""
        return "".join(map(Path.read_text, Path(self.runtime.placement.cache).glob("unfinished/*")))

    def control(self, **changes):
        self.controls = msgspec.structs.replace(self.controls, **changes)
        self.link.control(self.controls)

    def begin(self, *argv, env=None, on_output=None, governed=True, repeatable=False, **fields):
        if argv[0] in ("make", "ninja"):
            require_program(argv[0])
        step = Step(
            stage="build",
            title="build",
            argv=tuple(map(str, argv)),
            governed=governed,
            repeatable=repeatable,
            **fields,
        )
        return self._pool.submit(
            self.link.run_step, step, env or {}, on_output or self.output.extend
        )

    def run(self, *argv, expect=0, **options):
        result = self.begin(*argv, **options).result(250)
        assert expect in (None, result.exit_code), f"{self.text[-3000:]}\n{self.said}\n{result}"
        return result

    def wait_until(self, condition, what):
        """Returns the agent's view once `condition` holds of it."""
        return wait_for(lambda: condition(view := self.views[-1]) and view, what, 120)

    def processes(self, name=None):
        """The living processes that work in the source folder."""
        found = []
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                is_ours = Path(process.cwd()).is_relative_to(self.source)
                if is_ours and name in (None, process.name()):
                    found.append(process)
        return found

    def states(self, name):
        """How many processes of that name run, and how many are stopped."""
        stopped = []
        for process in self.processes(name):
            with contextlib.suppress(psutil.Error):
                stopped.append(process.status() == psutil.STATUS_STOPPED)
        return stopped.count(False), stopped.count(True)

    def keeper_and_agent(self):
        folder = os.path.join(self.runtime.placement.work, "agent")
        own = [
            process
            for process in psutil.process_iter(["cwd", "cmdline", "ppid"])
            if process.info["cwd"] == folder and "start" in (process.info["cmdline"] or ())
        ]
        pids = {process.pid for process in own}
        return sorted(own, key=lambda process: process.info["ppid"] in pids)

    def close(self):
        self.link.close()
        self._pool.shutdown()


def kill_at_once(processes):
    """So that none sees another end."""
    for signal in (psutil.Process.suspend, psutil.Process.kill):
        for process in processes:
            with contextlib.suppress(psutil.NoSuchProcess):
                signal(process)


def write_jobs(source, commands):
    """A Makefile without .DELETE_ON_ERROR and a build.ninja, whose last step checks each target."""
    names = " ".join(commands)
    check = f"! grep -L end {names} | grep . && touch linked"
    (source / "Makefile").write_text(
        f"linked: {names}\n\t@{check}\n"
        + "".join(f"{name}:\n\t@{command}\n" for name, command in commands.items())
    )
    (source / "build.ninja").write_text(
        f"rule do\n  command = $what\nbuild linked: do {names}\n  what = {check}\n"
        + "".join(f"build {name}: do\n  what = {command}\n" for name, command in commands.items())
    )


def hogs(count, mib, milliseconds, gate="", prefix="job"):
    names = (f"{prefix}{index}.o" for index in range(count))
    return {name: f"./hog -o {name} {mib} {milliseconds} {gate}" for name in names}


def write_files(folder, files):
    """A file that starts with `#!` is made executable."""
    for name, text in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        if text.startswith("#!"):
            path.chmod(0o755)

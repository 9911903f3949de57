"""What may be done to a job without changing what the build makes. When in doubt, nothing."""

import re
from typing import Optional, Sequence

from ..linux import procfs, waiting
from . import build_tools, makefiles, outputs
from .commands import is_object
from .process import Process, ProcessJob

# Shells catch SIGALRM in order to run their traps.
_SHELL = re.compile(r"(?:ba|da|a|z|k)?sh$")


def deadline_of(processes: Sequence[Process]) -> str:
    """`a connection` or `a timer` if stopping these processes could make one run out."""
    if any(waiting.has_connection(process.pid) for process in processes):
        return "a connection"
    return "a timer" if any(_keeps_time(process, processes) for process in processes) else ""


def may_hide_deadline(processes: Sequence[Process]) -> bool:
    """A process that waits for a CPU does not show whether a timer has just woken it."""
    return any(not is_compiling(process) and waiting.can_run(process.pid) for process in processes)


def _keeps_time(process: Process, job: Sequence[Process]) -> bool:
    """Sleeping alone is no deadline. Sleeping while another process does the work may be one."""
    if is_in_known_compiler(process) or process.command.is_untimed_bazel_wrapper:
        return False
    if process.name == "timeout" or waiting.has_timer(process.pid):
        return True
    if is_compiling(process):
        return False
    if not _SHELL.match(process.name) and waiting.expects_alarm(process.pid):
        return True
    if waiting.sleeps_on(process.pid) != "timer":
        return False
    lineage = process.lineage()
    return any(other not in lineage and not is_compiling(other) for other in job)


def is_in_known_compiler(process: Process) -> bool:
    """Stricter than `is_compiling`, which `xargs cc -o x.o` and `timeout 9 cc -o x.o` also meet."""
    return any(member.command.is_known_compiler for member in process.recipe())


def is_compiling(process: Process) -> bool:
    return any(member.command.compiles for member in process.recipe())


def _compiler_of(job: ProcessJob) -> Optional[Process]:
    writers = (p for p in job.processes if any(is_object(output.path) for output in p.outputs))
    return job.compiler or next((p for p in writers if not p.command.is_script), None)


def is_plain_compile(job: ProcessJob) -> bool:
    """The quick part of `may_end`: a known tool runs it, and it does nothing but compile."""
    tool, compiler = job.root.starter, _compiler_of(job)
    return (
        tool is not None
        and tool.is_tool
        and not tool.is_adopted
        and compiler is not None
        and not job.appends
        # A repeat starts the recipes around a sub-make from their beginning too.
        and not any(above.command.appends and above.tool_folder for above in tool.lineage())
        and job.root.prober() is None
        and not compiler.command.only_preprocesses
        and all(member.command.only_leads_to_compiler for member in compiler.recipe()[1:])
    )


def may_end(job: ProcessJob) -> bool:
    """Whether killing it is sure to fail the build tool, and running it again is safe."""
    if job.root.is_adopted:
        return False
    tool = job.root.starter
    # Bazel runs each action on its own inputs and outputs, and ignores no failure.
    is_action = tool is not None and build_tools.is_bazel_server(tool.command.words)
    return (is_action or is_plain_compile(job)) and not _failure_may_be_ignored(job.root)


def _failure_may_be_ignored(process: Process) -> bool:
    lineage = process.lineage()
    for index, (child, parent) in enumerate(zip(lineage, lineage[1:])):
        if parent.name in build_tools.MAKES and parent.is_tool:
            if makefiles.may_ignore_failure(parent.pid, parent.command.words, child.command):
                return True
        elif any(parent.command.tests_result_of(p.command.program) for p in lineage[: index + 1]):
            return True
    return False


def may_interrupt(job: ProcessJob) -> bool:
    """Whether a job that has only just started shows nothing that would happen twice."""
    tool = job.root.starter
    inherited = outputs.being_updated(tool.pid) if tool else set()
    return (
        job.root.prober() is None
        and not job.appends
        and not any(outputs.being_updated(process.pid) - inherited for process in job.processes)
        and not any(waiting.has_connection(process.pid) for process in job.processes)
    )


def death_fails_build(process: Process) -> bool:
    """Whether the kernel's killing of this one process is sure to fail what was running it."""
    above = process.recipe()[1:]
    # A compiler's driver fails when any of its own programs does.
    driver = max((n for n, member in enumerate(above) if member.command.compiles), default=-1)
    return process.prober() is None and all(
        member.command.fails_with_its_children for member in above[driver + 1 :]
    )


def is_substitution(process: Process, make: Process) -> bool:
    """Whether make is reading its output, as it does for `$(shell)` and never for a recipe."""
    open_in_make = procfs.descriptors(make.pid)
    names = list(open_in_make.values())
    pipes = {name for name in names if name.startswith("pipe:")}
    pipes -= {open_in_make.get(number) for number in (0, 1, 2)}
    if not pipes:
        return False
    own = procfs.descriptors(process.pid)
    # In a parallel build, make gives all jobs but one a broken pipe to read from.
    own.pop(0, None)
    # A shell may have moved the pipe away from its output. A jobserver's pipe differs in two ways:
    # make keeps both its ends, and a child has them under the same numbers. The first alone does
    # not tell, since make may not yet have closed the end that it gave to `$(shell)`.
    return any(
        name in pipes and (names.count(name) == 1 or open_in_make.get(number) != name)
        for number, name in own.items()
    )

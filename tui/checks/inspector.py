"""Sends probes to the place being checked, many in one exec, and reads their answers."""

import json
import os
import signal
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec

from tui import inside
from tui.base import host
from tui.checks.definition import Inspection, Subject
from tui.runtimes import bundle
from tui.runtimes.base import Runtime

_SIGNALS = {number.value: number.name for number in signal.Signals}
START_ALLOWANCE_S = 5.0

# A checkout's own config.toml can set variables. Before a run, probes take only these, which name
# places and programs that they vet, and never one such as LD_PRELOAD or BASH_ENV.
_VETTED_VARIABLES = frozenset(
    {"PATH", "LD_LIBRARY_PATH", "TMPDIR", "USE_BAZEL_VERSION", "CUDACXX", "CUDAHOSTCXX"}
    | {"CUDA_HOME", "CUDA_PATH", "CUDA_ROOT", "CUDAToolkit_ROOT", "CUDNN_PATH", "NVCC_CCBIN"}
    | {f"{p}_{s}" for p in ("CUDNN", "NCCL") for s in ("ROOT", "HOME", "INCLUDE_DIR", "LIB_DIR")}
)


class NoAnswerError(Exception):
    """A probe hung or crashed. Its message completes a row."""


def no_answer(timeout_s: float) -> NoAnswerError:
    return NoAnswerError(f"no answer in {timeout_s:g} s")


def _checkout(source: str) -> str | None:
    """A home or system folder holds the user's own tools, and is nobody's checkout."""
    folder = Path(os.path.realpath(source))
    own = (Path(os.path.realpath(Path.home())), Path("/usr/bin"), Path("/usr/local/bin"))
    return None if any(path.is_relative_to(folder) for path in own) else source


def _place(subject: Subject, runtime: Runtime | None) -> dict[str, Any]:
    if runtime is not None:
        placement = runtime.placement
        return {"source": placement.source, "own_folders": [placement.work, placement.cache]}
    plan = subject.plan
    # Recipes pass an option such as CUDA_HOME on as the variable of that name.
    chosen = plan.options | subject.settings.env if plan.runtime == "local" else {}
    return {
        "source": plan.source,
        "variables": {k: v for k, v in chosen.items() if v and k in _VETTED_VARIABLES},
        "checkout": _checkout(plan.source),
        "trusted": sys.prefix,
    }


def _as_a_step(subject: Subject, runtime: Runtime) -> tuple[list[str], dict[str, str]]:
    """The command that calls probes in a build step's environment, and its variables."""
    lines = ['export PATH="$STOKER_WORK/venv/bin:$PATH"', subject.needs.preamble, 'exec "$@"']
    variables = {**runtime.placement.variables(), "STOKER_JOBS": "1"}
    argv = ["/bin/sh", "-c", "\n".join(lines), "sh", *runtime.inside_argv("calls")]
    return argv, runtime.environment() | subject.settings.env | variables


def _decode(inspection: Inspection, answer: dict[str, Any] | None) -> Any:
    if answer is None:
        return no_answer(inspection.timeout_s)
    if "error" in answer:
        return NoAnswerError(f"its probe failed with {answer['error']}")
    return msgspec.convert(answer["facts"], inspection.kind)


def inspect(
    inspections: Sequence[Inspection], subject: Subject, runtime: Runtime | None
) -> list[Any]:
    """The facts of each inspection, or in their place a `NoAnswerError`."""
    timeout_s = max(inspection.timeout_s for inspection in inspections)
    arguments = {
        "place": _place(subject, runtime),
        "probes": [(each.function, each.arguments(subject)) for each in inspections],
        "deadline_s": timeout_s,
    }
    request = bundle.request("probes.main.run_probes", arguments)
    limit_s = timeout_s + START_ALLOWANCE_S
    if runtime is None:
        argv = [sys.executable, "-I", "-S", inside.START_SCRIPT, "calls"]
        done = host.run(argv, stdin=request, timeout_s=limit_s, cwd="/")
    else:
        argv, env = _as_a_step(subject, runtime)
        done = runtime.run(argv, stdin=request, timeout_s=limit_s, env=env)
    if done.exit_code == host.TIMED_OUT:
        raise no_answer(timeout_s)
    if not done.ok:
        last_words = done.stderr.strip().rpartition("\n")[2][:300]
        ending = _SIGNALS.get(abs(done.exit_code) % 128) if not 0 < done.exit_code < 128 else None
        how = f"of {ending}" if ending else f"with status {done.exit_code}"
        raise NoAnswerError(f"its probe died {how}. {last_words}".strip())
    answers = json.loads(done.stdout.splitlines()[-1])
    return [_decode(*pair) for pair in zip(inspections, answers, strict=True)]

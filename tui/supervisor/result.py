"""Reads what a build used and made: versions, the compiler cache's hits, and the kernels."""

import tempfile
from collections import Counter
from pathlib import Path

from tui.base.versions import version
from tui.cuda.contents import Contents
from tui.model.check import KERNELS_CHECK
from tui.model.finding import Finding
from tui.model.plan import Plan
from tui.recipes.steps import CCACHE_LOG
from tui.runs.events import CacheCounted
from tui.supervisor.context import RunContext


def read_versions(context: RunContext) -> dict[str, str]:
    """Of the parts that the plan names, in the build's environment. A missing one is left out."""
    commands = context.plan.tree.versions if context.plan.tree else {}
    lines = [f'printf "%s\\n" "$({c}\n)" 2>/dev/null | head -n 1' for c in commands.values()]
    script = "\n".join(['cd "$STOKER_SOURCE"', context.plan.needs.preamble, *lines])
    variables = {**context.step_environment(), "STOKER_JOBS": "1"}
    answer = context.runtime.run(["/bin/sh", "-c", script], env=variables, timeout_s=120)
    found = zip(commands, answer.stdout.splitlines(), strict=False)
    return {name: text.strip() for name, text in found if text.strip()}


def count_cache_hits(context: RunContext) -> CacheCounted:
    """From the log that ccache keeps for this run alone, since others may share the cache."""
    script = 'command -v ccache >/dev/null || exit 3; grep -E "_hit$|^cache_miss$" "$1"'
    log = f"{context.runtime.placement.work}/{CCACHE_LOG}"
    answer = context.runtime.run(
        ["/bin/sh", "-c", script, "sh", log], env=context.step_environment()
    )
    counts = Counter(answer.stdout.split())
    hits = counts["direct_cache_hit"] + counts["preprocessed_cache_hit"]
    if hits or counts["cache_miss"]:
        return CacheCounted(hits=hits, misses=counts["cache_miss"])
    if answer.exit_code == 3:
        return CacheCounted(problem="ccache is not installed")
    return CacheCounted(problem="nothing was compiled through ccache 4.4 or newer")


def inspect_result(context: RunContext, wheel: Path | None, built_with: dict[str, str]) -> Contents:
    """Of the wheel, or else of the plan's library. Raises `StokerError`."""
    from tui.cuda.inspection import inspect_file

    if wheel:
        return inspect_file(wheel, built_with=built_with)
    library = Path(context.runtime.placement.source, context.plan.library or "")
    real = context.runtime.run(["readlink", "-f", "--", str(library)]).stdout.strip()
    with tempfile.TemporaryDirectory(dir=context.path) as folder:
        copy = Path(folder, Path(real or library).name)
        context.runtime.copy_out(real or str(library), copy)
        return inspect_file(copy, built_with=built_with)


def missing_kernels(plan: Plan, contents: Contents) -> Finding | None:
    """Why a build for GPUs is not one, or not for the GPUs that were asked for."""
    capabilities = {name: version(name) for name in plan.architectures}
    lacking = [name for name, c in capabilities.items() if not contents.runs_on((c[0], c[1]))]
    if not plan.has_kernels or (contents.architectures and not lacking):
        return None
    if contents.architectures:
        text = (
            f"{contents.name} has no kernels for compute capability {', '.join(lacking)}. "
            f"It has {' '.join(contents.architectures)}."
        )
        explanation = "The project compiled for other GPUs than those that were asked for."
        fix = "See how the project is told its architectures, and give that with --env or --set."
        if plan.options.get("replace_architectures") == "false":
            fix = "Have Stoker replace the project's own list: "
            fix += "`stoker retry --set replace_architectures=true`."
    else:
        text = f"{contents.name} has no GPU kernels."
        explanation = "The project was built without CUDA, or nothing was compiled at all."
        fix = (
            "Look in the log for why it left CUDA out. Many projects have a switch for it, which "
            "`stoker retry --env NAME=VALUE` sets."
        )
        if "cuda" in plan.options:
            fix += " For a wheel without kernels, give `--set cuda=false`."
    return Finding(
        cause="kernels-missing",
        text=text,
        title="The result lacks kernels for the GPUs",
        explanation=explanation,
        fix=f"{fix} `--skip-check {KERNELS_CHECK}` accepts the result as it is.",
    )

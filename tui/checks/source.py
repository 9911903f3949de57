"""The checkout."""

import shlex

from msgspec import Struct

from tui.checks.definition import (
    NO_RECIPE,
    CheckContext,
    CheckGroup,
    Need,
    RuntimeFact,
    required_if,
    useful_if,
)
from tui.checks.facts import counted, some
from tui.checks.judgement import Fix, Judgement, failed, passed, skipped, warned


class Submodules(Struct, frozen=True, kw_only=True):
    total: int = 0
    empty: tuple[str, ...] = ()
    # Inside other submodules, where many are only for their tests and documentation.
    empty_nested: tuple[str, ...] = ()
    moved: tuple[str, ...] = ()
    is_git: bool = True
    # The addresses of the empty ones that have yet to be fetched, as the checkout gives them.
    urls: tuple[str, ...] = ()


class Ownership(Struct, frozen=True, kw_only=True):
    is_git: bool = True
    has_git: bool = True
    refused: str | None = None
    owner: int = 0
    user: int = 0
    error: str = ""


class LineEndings(Struct, frozen=True, kw_only=True):
    scripts: int = 0
    crlf: tuple[str, ...] = ()
    # False when the search ran out of time.
    whole: bool = True


SUBMODULES = RuntimeFact(
    "source.submodules", Submodules, lambda context: {"unused": context.needs.unused_submodules}
)
OWNERSHIP = RuntimeFact("source.ownership", Ownership)
LINE_ENDINGS = RuntimeFact(
    "source.line_endings",
    LineEndings,
    lambda context: {"anywhere": context.plan.recipe != NO_RECIPE},
)

CHECKS = CheckGroup("Source")


def _builds_source(context: CheckContext) -> bool:
    return context.plan.builds and context.plan.recipe != "command"


def _uses_git(context: CheckContext) -> Need:
    needs = context.needs
    return required_if(needs.submodules or "git" in needs.tools, useful_if(_builds_source(context)))


def _in_source(context: CheckContext, *arguments: str) -> str:
    return shlex.join(["git", "-C", context.plan.source, *arguments])


@CHECKS.add(
    "submodules",
    "Submodules",
    SUBMODULES,
    why="An empty submodule shows much later, as a missing header or CMakeLists.txt.",
    need=lambda context: required_if(context.needs.submodules),
    where="source",
    from_setup=("submodules",),
)
def submodules(context: CheckContext, found: Submodules) -> Judgement:
    update = Fix(as_user=(_in_source(context, "submodule", "update", "--init", "--recursive"),))
    before_setup = context.phase == "host" and "submodules" in context.needs.from_setup
    if before_setup and found.is_git and (empty := found.empty + found.empty_nested):
        count = f"{len(empty)} of {counted(found.total, 'submodule')}"
        return skipped(f"{count} empty, which setup will fetch: {some(empty)}")
    if before_setup and found.moved and not found.empty:
        return skipped(
            "Not at the commit that the checkout records, where setup will put those that hold "
            f"no work of yours: {some(found.moved)}"
        )
    if found.empty:
        clone = (
            "This is not a git clone, and an archive leaves them out. Use `git clone --recursive`."
        )
        return failed(
            f"{len(found.empty)} of {counted(found.total, 'submodule')} empty: {some(found.empty)}",
            update if found.is_git else clone,
            absent=True,
        )
    if found.moved:
        return warned(f"Not at the commit that the checkout records: {some(found.moved)}", update)
    if found.empty_nested and found.is_git:
        return warned(f"Empty inside other submodules: {some(found.empty_nested)}", update)
    return passed(f"All {found.total} are checked out" if found.total else "There are none")


@CHECKS.add(
    "git-ownership",
    "git's trust",
    OWNERSHIP,
    why="git refuses another user's checkout, which builds report as a failed download or tag.",
    need=_uses_git,
    where="build",
    from_setup=("git",),
)
def ownership(context: CheckContext, found: Ownership) -> Judgement:
    if not found.is_git:
        return skipped("Not a git checkout")
    if not found.has_git:
        return skipped("git is not installed")
    if found.refused:
        return failed(
            f"git sees dubious ownership: {found.refused} belongs to uid {found.owner}, "
            f"and the build runs as uid {found.user}",
            Fix(
                "Use a clone of your own. Or, if you trust its owner, tell git so for it and each "
                "of its submodules:",
                as_user=(f"git config --global --add safe.directory {shlex.quote(found.refused)}",),
            ),
        )
    if found.error:
        return warned(
            f"git cannot read the checkout: {found.error}",
            "A worktree or submodule needs its main repository. Use a whole clone.",
        )
    return passed("git accepts the checkout")


@CHECKS.add(
    "crlf",
    "Line endings",
    LINE_ENDINGS,
    why="A script with Windows line endings fails with `$'\\r': command not found` or "
    "`bad interpreter`.",
    need=lambda context: required_if(_builds_source(context)),
    where="source",
)
def line_endings(context: CheckContext, found: LineEndings) -> Judgement:
    if not found.scripts:
        return skipped("No shell scripts were found")
    if not found.crlf:
        part = "" if found.whole else " nearest the top"
        return passed(f"No CRLF in the {counted(found.scripts, 'shell script')}{part}")
    # A single such script may never be run. If most have CRLF, the checkout was made on Windows.
    steps = " ".join(word for step in context.plan.steps for word in step.argv)
    certain = len(found.crlf) > max(1, found.scripts / 2) or any(n in steps for n in found.crlf)
    paths = [f"{context.plan.source}/{name}" for name in found.crlf]
    return (failed if certain else warned)(
        f"CRLF in {len(found.crlf)} of {counted(found.scripts, 'script')}: {some(found.crlf)}",
        Fix("Clone again with `git -c core.autocrlf=false clone`.")
        if len(paths) > 10
        else Fix(
            "Clone again with core.autocrlf=false, or convert them:",
            as_user=(shlex.join(["sed", "-i", r"s/\r$//", *paths]),),
        ),
    )

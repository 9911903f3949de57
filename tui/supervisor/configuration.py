"""What a build tree was configured with, and how that differs from what a run asks for."""

import os
import re
import shlex

from msgspec import Struct

from tui.config.runtimes import RUNTIMES
from tui.model.placement import Placement
from tui.model.plan import Plan
from tui.runs.request import Request
from tui.runtimes.ownership import digest

# Variables that say how a build downloads, how wide it runs or how it is tested.
_NEUTRAL_VARIABLE = re.compile(
    r"(?i:.*_proxy)|(PIP|UV|GIT|CCACHE|STOKER|GLOO|TORCH_NCCL|LC)_.*"
    r"|NCCL_(?!ROOT|HOME|INCLUDE|LIB).*|CUDA_(VISIBLE_DEVICES|DEVICE_ORDER|LAUNCH_BLOCKING)"
    r"|TMPDIR|LANG|LANGUAGE|VERBOSE|MAX_JOBS|CMAKE_BUILD_PARALLEL_LEVEL|OMP_NUM_THREADS"
)
# A local build also sees the user's shell. CMake reads these once, and then keeps them.
_SHELL_VARIABLES = (
    *("CC", "CXX", "CUDACXX", "CUDAHOSTCXX", "CUDA_HOME"),
    *("CFLAGS", "CXXFLAGS", "CUDAFLAGS", "LDFLAGS"),
)
# With another of these, no object file of the earlier build can be trusted.
_TOOLCHAIN = ("Compiler", "CUDA")


class Configuration(Struct, frozen=True, kw_only=True):
    # The runtime, the image and the path of the source.
    place: dict[str, str] = {}
    versions: dict[str, str] = {}
    options: dict[str, str] = {}
    variables: dict[str, str] = {}
    # A digest of the recipe's configure steps.
    steps: str = ""


class Changes(Struct, frozen=True):
    descriptions: tuple[str, ...] = ()
    # Whether everything has to be compiled again, and not only configured again.
    is_total: bool = False


def affects_the_build(variable: str) -> bool:
    return not _NEUTRAL_VARIABLE.fullmatch(variable)


def configuration_of(
    sealed: Request, placement: Placement, versions: dict[str, str]
) -> Configuration:
    """`sealed` names its secrets and does not hold them, so the result may be stored."""
    plan, settings = sealed.plan, sealed.settings
    assert plan.tree is not None
    exported = () if RUNTIMES[plan.runtime].has_container else _SHELL_VARIABLES
    variables = {name: os.environ[name] for name in exported if name in os.environ} | settings.env
    return Configuration(
        place={
            "the runtime": plan.runtime,
            "the image": settings.container or plan.image or settings.dockerfile or "",
            "the image's digest": placement.image_digest or "",
            "the path": placement.source,
        },
        versions=versions,
        options={
            "the recipe": plan.recipe,
            **{n: v for n, v in plan.options.items() if n not in plan.tree.neutral_options},
        },
        variables={
            name: value
            for name, value in variables.items()
            if affects_the_build(name) and not plan.options.get(name) and "<secret " not in value
        },
        steps=_steps_digest(plan),
    )


def _steps_digest(plan: Plan) -> str:
    return digest([step.argv for step in plan.steps if step.stage == "configure"])


def changes_between(old: Configuration, new: Configuration) -> Changes:
    place = _differences(old.place, new.place)
    if old.place.get("the image") != new.place["the image"]:
        place.pop("the image's digest", None)
    versions = _differences(old.versions, new.versions)
    options = _differences(old.options, new.options)
    descriptions = (
        place | versions | options | _differences(old.variables, new.variables)
    ).values()
    if not descriptions and old.steps != new.steps:
        return Changes(("the recipe's configure step has changed",))
    is_total = bool(place) or any(name in versions for name in _TOOLCHAIN)
    return Changes(tuple(descriptions), is_total)


def _differences(old: dict[str, str], new: dict[str, str]) -> dict[str, str]:
    def shown(value: str | None) -> str:
        return shlex.quote(value) if value else "unset"

    return {
        name: f"{name} was {shown(old.get(name))} and is now {shown(new.get(name))}"
        for name in {**old, **new}
        if old.get(name, "") != new.get(name, "")
    }

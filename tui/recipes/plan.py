"""A plan is a recipe or command with every choice made. The supervisor needs nothing else."""

from typing import Literal, get_args

from msgspec import Struct

from tui.config.settings import Device, RuntimeName

Stage = Literal["check", "launch", "setup", "configure", "build", "install", "smoke"]
STAGES: tuple[Stage, ...] = get_args(Stage)


class Step(Struct, frozen=True, kw_only=True):
    """One command, run by the agent.

    Every step sees `STOKER_SOURCE`, `STOKER_WORK` (the run's own folder in the runtime),
    `STOKER_CACHE` (kept between runs and containers) and `STOKER_JOBS` (the width to give a build
    tool). `$STOKER_WORK/venv/bin` comes first on its PATH. From `install` on, `STOKER_WHEEL` is
    the wheel's path in the runtime.
    """

    stage: Stage
    title: str
    argv: tuple[str, ...]
    # Absolute, or relative to the source.
    cwd: str = "."
    env: dict[str, str] = {}
    # Honoured in containers. The local runtime never changes user.
    as_root: bool = False
    # Whether its jobs may be held and evicted. Any step can be paused and stopped.
    governed: bool = False
    # Whether it may be run again after a job was lost for memory.
    repeatable: bool = True


class Needs(Struct, frozen=True, kw_only=True):
    """What the checklist may fail a run for. Versions are specifiers such as `>=3.18`, or empty."""

    gpu: bool = False
    cuda: bool = False
    cudnn: bool = False
    nccl: bool = False
    submodules: bool = False
    # Paths of submodules that the build does not use, so they are neither fetched nor missed.
    unused_submodules: tuple[str, ...] = ()
    # Addresses that the build itself downloads from, such as `https://example.com`.
    downloads: tuple[str, ...] = ()
    disk_bytes: int = 0
    open_files: int = 0
    # The interpreter that `python_modules` are looked for in.
    python: str | None = None
    tools: dict[str, str] = {}
    python_modules: dict[str, str] = {}
    # Names among the above that `setup` installs, so they are judged only after it.
    from_setup: tuple[str, ...] = ()
    # Shell lines that give a probe the variables, PATH among them, that the build will have.
    preamble: str = ""


class SmokeTest(Struct, frozen=True, kw_only=True):
    # paddle, pytorch, flash-attention, tensorflow, deeprec, nccl, demo, or import.
    framework: str
    device: Device = "gpu"
    ranks: int | None = None
    # None is `$STOKER_WORK/venv/bin/python`.
    python: str | None = None
    # For `import`; none means the wheel's own top-level modules.
    modules: tuple[str, ...] = ()
    # Folders to put first on the library path, such as a built NCCL's.
    library_path: tuple[str, ...] = ()


class Choice(Struct, frozen=True):
    """Something that Stoker decided, why, and the flag that overrides it."""

    name: str
    value: str
    reason: str
    override: str = ""


class Plan(Struct, frozen=True, kw_only=True):
    # The recipe's name, or "command" for `stoker run`.
    recipe: str
    source: str
    runtime: RuntimeName = "local"
    image: str | None = None
    # The CUDA version of the image, where the recipe or the image's name tells it.
    image_cuda: str | None = None
    gpus: str = "none"
    options: dict[str, str] = {}
    choices: tuple[Choice, ...] = ()
    needs: Needs = Needs()
    steps: tuple[Step, ...] = ()
    # A glob, relative to the source or starting with `$STOKER_WORK/`. The newest match is kept.
    wheel: str | None = None
    # Where a build that makes no wheel leaves its result.
    artefact: str | None = None
    smoke: SmokeTest | None = None
    # False where nothing writes to the source, so that other runs may use it meanwhile.
    builds: bool = True

    @property
    def commands(self) -> list[tuple[str, ...]]:
        return [step.argv for step in self.steps]

    @property
    def stages(self) -> tuple[Stage, ...]:
        wanted = {"check", "launch", *(step.stage for step in self.steps)}
        return tuple(s for s in STAGES if s in wanted or (s == "smoke" and self.smoke))

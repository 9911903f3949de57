"""The toolkit, and its fit with the driver, the GPUs and the compiler."""

import os
import re
import shlex

from msgspec import Struct

from tui.base.versions import Version, release, version
from tui.checks.definition import (
    CheckContext,
    CheckGroup,
    Need,
    RuntimeFact,
    required_if,
)
from tui.checks.driver import gpu_need
from tui.checks.facts import DEFERRED, DRIVER_ACCESS, GPUS, DriverAccess, some
from tui.checks.judgement import Fix, Judgement, failed, passed, skipped, warned
from tui.cuda.architectures import dotted
from tui.cuda.tables import Tables
from tui.inside.ladder.compat import CONSUMER_CARDS
from tui.telemetry.gpus import candidate_gpus
from tui.telemetry.model import Gpus


class Nvcc(Struct, frozen=True, kw_only=True):
    path: str
    version: str = ""
    error: str = ""
    deferred: bool = False
    # What its own headers and `--list-gpu-arch` say.
    newest_gcc: int | None = None
    capabilities: tuple[str, ...] = ()


class Toolkit(Struct, frozen=True, kw_only=True):
    # The one that a build would take: CUDACXX's, else the first of the next three.
    nvcc: Nvcc | None = None
    on_path: Nvcc | None = None
    in_home: Nvcc | None = None
    default: Nvcc | None = None
    named: bool = False
    home_variable: str | None = None
    home: str | None = None
    installed: tuple[str, ...] = ()


class Compiler(Struct, frozen=True, kw_only=True):
    name: str = "gcc"
    path: str | None = None
    version: str = ""
    clang: bool = False
    error: str = ""
    deferred: bool = False
    # Whether nvcc has been told to take any version.
    unchecked: bool = False
    # Other installed versions of g++, by their major version.
    others: dict[str, str] = {}


TOOLKIT = RuntimeFact(
    "toolkit.toolkit",
    Toolkit,
    lambda context: {"by_home": bool(context.plan.options.get("CUDA_HOME"))},
    runs_programs=True,
)
COMPILER = RuntimeFact("toolkit.host_compiler", Compiler, runs_programs=True)
REMOTE_CAPABILITIES = RuntimeFact(
    "driver.remote_capabilities", list[str], lambda s: {"wanted": s.remote}, runs_programs=True
)

CHECKS = CheckGroup("CUDA", lambda context: required_if(context.needs.cuda))

_NO_NVCC = skipped("No working nvcc")
_EXTEND = "Check NVIDIA's release notes. A file in ~/.config/stoker/checks/ can add the version."


def _runs_cuda(context: CheckContext) -> Need:
    """Compiling alone needs no driver and no GPU."""
    has_cuda = context.needs.cuda or context.plan.image_cuda
    return gpu_need(context) if has_cuda else "unrelated"


def _put_first(folder: str) -> Fix:
    quoted = shlex.quote(folder)
    return Fix(
        "Make PATH and CUDA_HOME name one toolkit.",
        as_user=(f'export CUDA_HOME={quoted} PATH={quoted}/bin:"$PATH"',),
    )


def _home_of(nvcc: Nvcc) -> str:
    return os.path.dirname(os.path.dirname(nvcc.path))


@CHECKS.add(
    "cuda-toolkit",
    "nvcc",
    TOOLKIT,
    why="Without nvcc the build stops, or quietly makes a wheel with no GPU support.",
    where="build",
    from_setup=("cuda",),
)
def nvcc_works(context: CheckContext, toolkit: Toolkit) -> Judgement:
    nvcc = toolkit.nvcc
    if nvcc is None:
        if toolkit.installed:
            newest = max(toolkit.installed, key=lambda path: version(path.rpartition("-")[2]))
            return failed(f"nvcc is not on PATH, though {newest} has one", _put_first(newest))
        if context.in_runtime_container:
            advice = "Use a `devel` image: `base` and `runtime` images have no compiler."
            return failed("The image has no nvcc", advice, absent=True)
        advice = "Build in an image (`--runtime docker`), or install it from NVIDIA's repository."
        return failed("No CUDA toolkit found", Fix(advice, install=("cuda-toolkit",)), absent=True)
    if nvcc.deferred:
        return skipped(f"{nvcc.path} {DEFERRED}")
    if nvcc.error:
        return failed(f"{nvcc.path} does not work: {nvcc.error}", "Install the toolkit again.")
    if not toolkit.on_path and not toolkit.named:
        detail = f"CUDA {nvcc.version} at {nvcc.path}, which is not on PATH"
        return warned(detail, _put_first(_home_of(nvcc)))
    return passed(f"CUDA {nvcc.version} at {nvcc.path}")


@CHECKS.add(
    "cuda-home",
    "PATH and CUDA_HOME",
    TOOLKIT,
    why="Build scripts may take nvcc from PATH and headers from CUDA_HOME, and mix two toolkits.",
    where="build",
    from_setup=("cuda",),
)
def one_toolkit(context: CheckContext, toolkit: Toolkit) -> Judgement:
    nvcc, variable = toolkit.nvcc, toolkit.home_variable
    if not nvcc or not nvcc.version:
        return _NO_NVCC
    if variable and not toolkit.in_home:
        # Other variables than CUDA_HOME often name a folder of libraries alone.
        return (failed if variable == "CUDA_HOME" else warned)(
            f"{variable} is {toolkit.home}, which has no bin/nvcc", _put_first(_home_of(nvcc))
        )
    other = toolkit.in_home or toolkit.default
    found = [each for each in (nvcc, toolkit.on_path, other) if each and each.version]
    releases = {release(each.version): each for each in found}
    if len(releases) == 1:
        several = (
            f" of the {len(toolkit.installed)} installed" if len(toolkit.installed) > 1 else ""
        )
        return passed(f"Both lead to CUDA {release(nvcc.version)}{several}")
    detail = " but ".join(f"{each.path} is {name}" for name, each in releases.items())
    detail += f"; {variable} is {toolkit.home}" if variable else "; CUDA_HOME is not set"
    clash = variable and len({version(name)[0] for name in releases}) > 1
    return (failed if clash else warned)(detail, _put_first(_home_of(toolkit.in_home or nvcc)))


def _cuda_version(context: CheckContext, toolkit: Toolkit, access: DriverAccess) -> str | None:
    """The host's own toolkit says nothing about a container's."""
    if context.before_container:
        return context.plan.image_cuda
    if toolkit.nvcc and toolkit.nvcc.version:
        return release(toolkit.nvcc.version)
    named = access.image_cuda or context.plan.image_cuda
    return release(named) if named and version(named) else None


def _no_cuda(context: CheckContext) -> Judgement:
    if context.before_container:
        return skipped("The image's name has no CUDA version. Checked once its container is up")
    return _NO_NVCC


@CHECKS.add(
    "cuda-version",
    "CUDA for this project",
    TOOLKIT,
    DRIVER_ACCESS,
    why="A checkout stops at a CUDA that is too old for it, and PyTorch compiles an extension "
    "only with a toolkit of its own major version.",
    need=lambda context: required_if(context.needs.cuda and context.needs.cuda_range.describe()),
    where="both",
    from_setup=("cuda",),
)
def version_fits(context: CheckContext, toolkit: Toolkit, access: DriverAccess) -> Judgement:
    cuda, allowed = _cuda_version(context, toolkit, access), context.needs.cuda_range
    if not cuda:
        return _no_cuda(context)
    if not allowed.describe():
        return skipped("The recipe takes any CUDA")
    detail = f"The build is for {allowed.describe()}, and this is CUDA {cuda}"
    fix = "Give an `--image` that has such a toolkit."
    if context.builds_on_host:
        fix = (
            "Install such a toolkit, and name it in CUDA_HOME. conda can, without root: "
            "`conda install -c conda-forge cuda-toolkit=VERSION`."
        )
    if not allowed.holds(version(cuda)):
        return failed(detail, fix)
    return passed(detail) if allowed.is_tested(version(cuda)) else warned(detail, fix)


@CHECKS.add(
    "cuda-targets",
    "Architectures for this CUDA",
    TOOLKIT,
    DRIVER_ACCESS,
    why="nvcc stops with `Unsupported gpu architecture` at the first kernel, often an hour in.",
    need=lambda context: required_if(context.needs.cuda and context.plan.architectures),
    where="both",
    from_setup=("cuda",),
)
def targets_fit(context: CheckContext, toolkit: Toolkit, access: DriverAccess) -> Judgement:
    cuda, targets = _cuda_version(context, toolkit, access), context.plan.architectures
    if not targets:
        return skipped("The build names no architectures")
    if not cuda:
        return _no_cuda(context)
    for target in targets:
        if not _knows(context, toolkit, cuda, target):
            nearest = context.tables.nearest_capability(cuda, version(target))
            fix = _use_another_cuda(target, context.tables)
            if nearest and dotted(nearest) != target:
                fix += _name_instead(nearest)
            return failed(f"The build is for capability {target}, which CUDA {cuda} lacks", fix)
    return passed(f"CUDA {cuda} compiles for {some(targets)}")


def _name_instead(nearest: Version) -> str:
    return f" Or name {dotted(nearest)}, whose code runs there, in the recipe's options."


def _listed_by_nvcc(context: CheckContext, toolkit: Toolkit) -> tuple[str, ...]:
    """The host's own nvcc says nothing about a container's."""
    return toolkit.nvcc.capabilities if toolkit.nvcc and not context.before_container else ()


def _knows(context: CheckContext, toolkit: Toolkit, cuda: str, capability: str) -> bool:
    """nvcc's own list is used where there is one, and otherwise the tables."""
    listed = _listed_by_nvcc(context, toolkit)
    return capability in listed if listed else context.tables.compiles(cuda, version(capability))


def _newest_for(driver: str, tables: Tables) -> str | None:
    fitting = [n for n, row in tables.cuda.items() if version(row.driver) <= version(driver)]
    return max(fitting, key=version, default=None)


@CHECKS.add(
    "cuda-driver",
    "Driver for this CUDA",
    TOOLKIT,
    DRIVER_ACCESS,
    GPUS,
    why="If the toolkit is too new, the build works but its result fails with `driver version is "
    "insufficient`.",
    need=_runs_cuda,
    where="both",
    from_setup=("cuda",),
)
def driver_fits(
    context: CheckContext, toolkit: Toolkit, access: DriverAccess, gpus: Gpus
) -> Judgement:
    cuda, tables = _cuda_version(context, toolkit, access), context.tables
    driver = access.module_version or gpus.driver_version
    if not driver:
        return skipped("No driver is loaded")
    if not cuda:
        return _no_cuda(context)
    takes_compat = not any(re.search(CONSUMER_CARDS, gpu.name or "") for gpu in gpus.devices)
    if takes_compat and access.libcuda and access.libcuda.compat and not context.before_container:
        driver = max(driver, access.libcuda.version or "", key=version)
    row = tables.cuda.get(cuda)
    floors = (tables.driver_floors.get(cuda.partition(".")[0]), row.driver if row else None)
    floor = min(filter(None, floors), key=version, default=None)
    older = _newest_for(driver, tables)
    instead = f", or use a toolkit or image of CUDA {older} or older" if older else ""
    if floor and version(driver) < version(floor):
        return failed(
            f"CUDA {cuda} needs driver {floor} or newer, and this is {driver}",
            f"Upgrade the driver{instead}. On data-centre GPUs, NVIDIA's cuda-compat package can "
            "bridge the gap: with an image that has it, give `--skip-check cuda-driver`.",
        )
    if row is None:
        return warned(f"CUDA {cuda} is not in Stoker's table; the driver is {driver}", _EXTEND)
    if version(driver) < version(row.driver):
        return warned(
            f"Driver {driver} runs CUDA {cuda} only by minor-version compatibility: PTX will not "
            "compile at run time, and newer features are missing",
            f"Compile for the GPUs' exact architectures. Or upgrade to {row.driver}{instead}.",
        )
    return passed(f"Driver {driver} runs CUDA {cuda}, which needs {row.driver}")


def _use_another_cuda(capability: str, tables: Tables) -> str:
    able = sorted((c for c in tables.cuda if tables.compiles(c, version(capability))), key=version)
    return f"Use CUDA {able[0]} to {able[-1]}." if able else "Use a newer CUDA."


@CHECKS.add(
    "cuda-arch",
    "GPUs for this CUDA",
    TOOLKIT,
    DRIVER_ACCESS,
    GPUS,
    REMOTE_CAPABILITIES,
    why="nvcc stops with `Unsupported gpu architecture`, or the wheel has no kernel for them.",
    need=_runs_cuda,
    where="both",
    from_setup=("cuda",),
)
def capabilities_fit(
    context: CheckContext, toolkit: Toolkit, access: DriverAccess, gpus: Gpus, remote: list[str]
) -> Judgement:
    pairs = {gpu.compute_capability for gpu in candidate_gpus(context.plan.gpus, gpus)}
    present = remote or [f"{major}.{minor}" for major, minor in sorted(filter(None, pairs))]
    cuda = _cuda_version(context, toolkit, access)
    if not present:
        return skipped("No GPU reports its compute capability")
    if not cuda:
        return _no_cuda(context)
    listed = _listed_by_nvcc(context, toolkit)
    row = context.tables.cuda.get(cuda)
    if not listed and row is None:
        return warned(f"CUDA {cuda} is not in Stoker's table", _EXTEND)
    known = sorted(listed or (row.capabilities if row else ()), key=version)
    lowest, highest = known[0], known[-1]
    for capability in present:
        if _knows(context, toolkit, cuda, capability):
            continue
        fix = _use_another_cuda(capability, context.tables)
        detail = f"CUDA {cuda} does not compile for capability {capability}"
        nearest = context.tables.nearest_capability(cuda, version(capability))
        if nearest and dotted(nearest) != capability:
            return warned(
                f"{detail}, though its code for {dotted(nearest)} runs there",
                fix + _name_instead(nearest),
            )
        return failed(f"{detail}: its range is {lowest} to {highest}", fix)
    return passed(f"CUDA {cuda} compiles for capability {some(present)}")


def _older_gcc(compiler: Compiler, newest: int) -> Fix:
    usable = [int(major) for major in compiler.others if major.isdigit() and int(major) <= newest]
    path = shlex.quote(compiler.others[str(max(usable))]) if usable else f"g++-{newest}"
    others = "" if usable else " (gcc-toolset on Red Hat's family, or conda's gxx), or a newer CUDA"
    export = f"export CUDAHOSTCXX={path} NVCC_PREPEND_FLAGS={shlex.quote('-ccbin ' + path)}"
    return Fix(f"Give nvcc gcc {newest} or older{others}.", as_user=(export,))


@CHECKS.add(
    "cuda-gcc",
    "gcc for this CUDA",
    TOOLKIT,
    COMPILER,
    why="nvcc refuses a newer gcc than it knows, or fails deep inside the standard headers.",
    where="build",
    from_setup=("cuda", "gcc", "g++", "c++"),
)
def compiler_fits(context: CheckContext, toolkit: Toolkit, compiler: Compiler) -> Judgement:
    nvcc = toolkit.nvcc
    if not nvcc or not nvcc.version:
        return _NO_NVCC
    if compiler.deferred:
        return skipped(f"{compiler.path} {DEFERRED}")
    if not compiler.version:
        detail = compiler.error or f"{compiler.name} was not found"
        return failed(f"nvcc has no C++ compiler: {detail}", Fix(install=("g++",)))
    cuda, gcc = release(nvcc.version), version(compiler.version)
    if compiler.clang:
        return skipped(f"The host compiler is clang {compiler.version}, which nvcc judges itself")
    row = context.tables.cuda.get(cuda)
    newest = nvcc.newest_gcc or (row.gcc if row else None)
    if newest is None:
        return warned(f"CUDA {cuda} is not in Stoker's table; gcc is {compiler.version}", _EXTEND)
    if gcc[0] > newest:
        return (warned if compiler.unchecked else failed)(
            f"CUDA {cuda} takes gcc up to {newest}, and {compiler.path} is {compiler.version}",
            _older_gcc(compiler, newest),
        )
    for pair in context.tables.bad_pairs:
        ranges = ((pair.cuda, version(nvcc.version)), (pair.gcc, gcc))
        if all(version(low) <= found < version(high) for (low, high), found in ranges):
            return warned(
                f"CUDA {cuda} with gcc {compiler.version} is known for `{pair.symptom}`",
                _older_gcc(compiler, version(pair.gcc[0])[0] - 1),
            )
    return passed(f"gcc {compiler.version}; CUDA {cuda} takes up to {newest}")

"""Every reason that a file will or will not run in an environment on this machine."""

import glob
from collections.abc import Iterator
from pathlib import Path

from tui.cuda.contents import Framework, numbers
from tui.cuda.environment import Environment
from tui.cuda.fit import Machine, Reason, allows, gpu_reasons, host_reasons
from tui.cuda.frameworks import FRAMEWORKS
from tui.cuda.inspection import Inspection
from tui.cuda.linking import Linking
from tui.inside.ladder.variant import CPU_ONLY

_ABI_NAMES = {True: "the C++11 ABI", False: "the pre-C++11 ABI"}


def assess(path: Path, inspection: Inspection, machine: Machine) -> list[Reason]:
    contents = inspection.contents
    reasons = list(host_reasons(contents, machine))
    if contents.kind in ("object", "archive"):
        reasons.append(Reason("libraries", "unknown", "has to be linked before it can run"))
    elif not any(reason.check == "machine" and reason.status == "fail" for reason in reasons):
        environment = Environment(machine)
        if contents.framework and not contents.framework.included:
            reasons += _framework(inspection, contents.framework, environment)
        reasons += Linking(path, inspection, environment).reasons()
    return [*reasons, *gpu_reasons(contents, machine)]


def _framework(
    inspection: Inspection, framework: Framework, environment: Environment
) -> Iterator[Reason]:
    contents, known = inspection.contents, FRAMEWORKS[framework.name]
    installed = environment.framework_version(framework.name)
    # Python code, and an extension that keeps to a C interface, work with many versions.
    uses_cxx = any(
        known.symbols.search(name) for binary in inspection.binaries for name in binary.undefined
    )
    if installed is None:
        yield _not_installed(framework, uses_cxx)
        return
    yield _version(framework, installed, uses_cxx)
    cuda = environment.framework_cuda(framework.name)
    if contents.architectures and cuda == CPU_ONLY:
        yield Reason("framework", "fail", f"has kernels, and {framework.name} here has no CUDA")
    elif contents.cuda and numbers(cuda)[:1] not in ((), numbers(contents.cuda)[:1]):
        detail = f"is for CUDA {contents.cuda}, and {framework.name} here is for CUDA {cuda}"
        yield Reason("framework", "warn", detail)
    cores = environment.find(*(f"{glob.escape(folder)}/{known.core}" for folder in known.folders))
    core = environment.binary(cores[0]) if cores else None
    if uses_cxx and core and core.cxx11_abi is not None and contents.cxx11_abi is not None:
        ours, theirs = _ABI_NAMES[contents.cxx11_abi], _ABI_NAMES[core.cxx11_abi]
        if ours == theirs:
            yield Reason("abi", "pass", f"uses {ours}, as {framework.name} here does")
        else:
            yield Reason("abi", "fail", f"uses {ours}, and {framework.name} here uses {theirs}")


def _not_installed(framework: Framework, uses_cxx: bool) -> Reason:
    detail = f"needs {framework.describe()}, which is not installed here"
    if not framework.declared:
        return Reason("framework", "fail", detail)
    if uses_cxx:
        return Reason("framework", "unknown", f"{detail}, and pip may choose another build of it")
    return Reason("framework", "warn", f"{detail}, so pip will install it")


def _version(framework: Framework, installed: str, uses_cxx: bool) -> Reason:
    here = f"and this has {installed}"
    if not allows(framework.specifier, installed):
        return Reason("framework", "fail", f"needs {framework.name}{framework.specifier}, {here}")
    if framework.version is None:
        return Reason("framework", "pass", f"needs {framework.describe()}, {here}")
    detail = f"was built with {framework.describe()}, {here}"
    built, found = (numbers(text.partition("+")[0]) for text in (framework.version, installed))
    if uses_cxx and built[:2] != found[:2]:
        return Reason("framework", "fail", detail)
    if uses_cxx and built[:3] != found[: len(built[:3])]:
        return Reason("framework", "warn", f"{detail}, which usually works")
    return Reason("framework", "pass", detail)

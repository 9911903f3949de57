"""What the machine's GPUs decide: the architectures to compile for, and the image."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from tui.base.errors import UsageError
from tui.base.versions import Version, version
from tui.cuda.architectures import dotted
from tui.cuda.tables import load_tables
from tui.model.plan import Choice, CudaRange
from tui.telemetry import gpus

_IMAGE_CUDA = re.compile(
    r"(?:cuda|\bcu)[:-]?(?:(?P<dotted>\d{1,2}\.\d)(?!\d)|(?P<joined>1\d\d)(?![\d.]))"
)


@dataclass(frozen=True)
class Hardware:
    capabilities: tuple[Version, ...] = ()
    # The newest CUDA that the driver runs.
    cuda: Version | None = None
    # What the capabilities were read from, or why there are none.
    reason: str = ""

    def as_known_to(self, cuda: str) -> "Hardware":
        """Replace each capability that this toolkit lacks by the nearest whose code runs there."""
        tables = load_tables()
        nearest = {own: tables.nearest_capability(cuda, own) or own for own in self.capabilities}
        replaced = [
            f"; CUDA {cuda} does not know {dotted(own)}, which runs code for {dotted(other)}"
            for own, other in nearest.items()
            if own != other
        ]
        capabilities = tuple(sorted(set(nearest.values())))
        return Hardware(capabilities, self.cuda, self.reason + "".join(replaced))


def read_hardware(selection: str) -> Hardware:
    """`free` counts as all GPUs, because which ones are free changes during a build."""
    reading = gpus.read_gpus()
    devices = gpus.candidate_gpus(selection, reading) or reading.devices
    known = [gpu for gpu in devices if gpu.compute_capability]
    models = sorted({gpu.name or "GPU" for gpu in known})
    return Hardware(
        capabilities=tuple(sorted({g.compute_capability for g in known if g.compute_capability})),
        cuda=version(reading.cuda_version)[:2] if reading.cuda_version else None,
        reason=f"this machine has {' and '.join(models)}" if known else "no GPU was found",
    )


def image_cuda(image: str) -> str | None:
    """The CUDA version in a name such as `cuda:12.4.1`, `cuda12.0`, `cuda129` or `cu116`."""
    found = _IMAGE_CUDA.search(image.lower())
    if not found:
        return None
    return found["dotted"] or f"{found['joined'][:2]}.{found['joined'][2]}"


def choose_image(
    images: Sequence[str], driver: Version | None, targets: Sequence[Version], allowed: CudaRange
) -> Choice:
    """The recipe's first image that suits the checkout, the driver and the architectures.

    `driver` is the newest CUDA that the driver runs, and `targets` are the capabilities to build
    for. Each condition narrows the choice, unless no image would be left.
    """
    cuda_of = {image: cuda for image in images if (cuda := image_cuda(image))}
    if not cuda_of:
        return Choice("image", images[0], "the recipe's", "--image")
    left = [image for image in cuda_of if allowed.holds(version(cuda_of[image]))]
    if not left:
        raise UsageError(
            f"The checkout needs {allowed.describe()}, and none of the recipe's images has that.",
            "Give an --image that has it, or --runtime local.",
        )
    # Being able to build for the GPUs matters more than being tested with this checkout.
    tables = load_tables()
    left = [
        i for i in left if all(tables.nearest_capability(cuda_of[i], t) for t in targets)
    ] or left
    if driver:
        # A driver also runs the later minor versions of its own major version.
        oldest = min(left, key=lambda image: version(cuda_of[image]))
        left = [i for i in left if version(cuda_of[i])[0] <= driver[0]] or [oldest]
    left = [i for i in left if all(tables.compiles(cuda_of[i], t) for t in targets)] or left
    left = [i for i in left if allowed.is_tested(version(cuda_of[i]))] or sorted(
        left, key=lambda image: version(cuda_of[image])
    )
    reasons = [f"the checkout is for {allowed.describe()}"] if allowed.describe() else []
    if not driver:
        reasons.append("no driver was found")
        return Choice("image", left[0], ", and ".join(reasons), "--image")
    major = version(cuda_of[left[0]])[0]
    left = [image for image in left if version(cuda_of[image])[0] == major]
    supported = [image for image in left if version(cuda_of[image]) <= driver]
    chosen = supported[0] if supported else min(left, key=lambda image: version(cuda_of[image]))
    reasons.append(f"the driver runs CUDA up to {dotted(driver)}")
    if major > driver[0]:
        reasons.append("no image that suits is older")
    elif not supported:
        reasons.append(f"{cuda_of[chosen]} works on it by minor-version compatibility")
    return Choice("image", chosen, ", and ".join(reasons), "--image")

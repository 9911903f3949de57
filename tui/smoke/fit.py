"""The rung that says whether a wheel suits a Python, its machine and its GPUs."""

from tui.config.settings import Device
from tui.cuda.contents import Contents
from tui.cuda.fit import Machine, Reason, gpu_reasons, host_reasons
from tui.model.smoke import Rung, RungStatus

RUNG = "fit"
_WORST_FIRST: tuple[RungStatus, ...] = ("fail", "warn")


class Survey(Machine, frozen=True, kw_only=True):
    # The wheel's path in the runtime. Empty where pip found none.
    wheel: str = ""


def judge(contents: Contents, machine: Machine, device: Device) -> Rung:
    """What cannot be judged here, such as kernels with no GPU, is left to the later rungs."""
    reasons = list(host_reasons(contents, machine))
    if device == "gpu" and contents.cpu_only:
        detail = "is built for the CPU only (--device cpu tests it as that)"
        reasons.append(Reason("kernels", "fail", detail))
    elif device == "gpu":
        reasons += gpu_reasons(contents, machine)
    for status in _WORST_FIRST:
        if details := [reason.detail for reason in reasons if reason.status == status]:
            return Rung(name=RUNG, status=status, detail=f"{contents.name} {'; it '.join(details)}")
    return Rung(name=RUNG, status="pass", detail=f"{contents.name} suits {machine.describe()}")

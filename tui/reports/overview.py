"""One reading of a machine, as the text or the JSON that `stoker top` prints."""

from collections.abc import Sequence
from typing import Any

import msgspec

from tui.base.text import format_duration, format_size, format_table
from tui.reports.cells import (
    MISSING,
    cpu_use,
    ecc_errors,
    load_averages,
    rate,
    short_name,
    show,
    used_of_total,
)
from tui.runs.public import PublicRun
from tui.telemetry.model import Build, Consumer, Cpu, Gpu, GpuProcess, Gpus, Memory, Snapshot

# The fields in the table of GPUs, and what each is called in the note that says why it is missing.
_SHOWN = {
    "utilisation_percent": "utilisation",
    "memory_used_bytes": "memory",
    "temperature_c": "temperature",
    "power_w": "power",
    "sm_clock_mhz": "clock",
    "pcie_rx_bytes_per_s": "PCIe traffic",
    "nvlink_rx_bytes_per_s": "NVLink traffic",
    "processes": "processes",
}


def readings_as_data(snapshot: Snapshot) -> dict[str, Any]:
    def without_history(readings: Cpu | Gpu | Memory) -> dict[str, Any]:
        fields = msgspec.structs.asdict(readings)
        return {name: value for name, value in fields.items() if not name.endswith("_history")}

    gpus = snapshot.gpus
    return {
        "host": snapshot.host,
        "time": snapshot.time,
        "memory": without_history(snapshot.memory),
        "cpu": without_history(snapshot.activity.cpu),
        "driver": {
            "version": gpus.driver_version,
            "cuda_version": gpus.cuda_version,
            "error": gpus.error or None,
            "problem": gpus.problem or None,
        },
        "gpus": [without_history(gpu) for gpu in gpus.devices],
    }


def as_data(snapshot: Snapshot, runs: Sequence[PublicRun]) -> dict[str, Any]:
    activity = snapshot.activity
    return readings_as_data(snapshot) | {
        # A claim is for other runs of Stoker, and its format is no promise.
        "runs": [
            {k: v for k, v in msgspec.structs.asdict(run).items() if k != "claim"} for run in runs
        ],
        "builds": activity.builds,
        "processes": [process for process in activity.processes if process.command],
    }


def as_text(snapshot: Snapshot, runs: Sequence[PublicRun]) -> str:
    sections = [
        _gpus(snapshot.gpus),
        _processes(snapshot.gpus),
        _memory(snapshot.memory),
        _cpu(snapshot.activity.cpu),
        _runs(runs),
        _builds(snapshot.activity.builds),
    ]
    return "\n\n".join("\n".join(lines) for lines in sections if lines)


def _traffic(received: float | None, sent: float | None) -> str:
    return MISSING if received is None or sent is None else rate(received + sent)


def _remarks(gpu: Gpu) -> list[str]:
    remarks = [gpu.problem] if gpu.problem else []
    if gpu.throttle_reasons:
        remarks.append(f"Slowed by: {', '.join(gpu.throttle_reasons)}.")
    if gpu.ecc_corrected or gpu.ecc_uncorrected:
        remarks.append(f"ECC errors: {ecc_errors(gpu)}.")
    for xid in gpu.xids or ():
        remarks.append(f"Xid {xid.code}{': ' if xid.meaning else ''}{xid.meaning}.")
    for mig in gpu.mig_instances:
        memory = used_of_total(mig.memory_used_bytes, mig.memory_total_bytes)
        remarks.append(f"MIG instance {mig.id} ({mig.profile or MISSING}): {memory}.")
    return remarks


def _gpus(gpus: Gpus) -> list[str]:
    if not gpus.devices:
        return [f"No GPUs. {gpus.problem}"]
    rows = [
        (
            str(gpu.index),
            short_name(gpu),
            show(gpu.utilisation_percent, "{}%".format)
            if gpu.status == "ok"
            else gpu.status.upper(),
            used_of_total(gpu.memory_used_bytes, gpu.memory_total_bytes),
            show(gpu.temperature_c, "{} C".format),
            show(gpu.power_w, "{:.0f} W".format),
            show(gpu.sm_clock_mhz, "{} MHz".format),
            _traffic(gpu.pcie_rx_bytes_per_s, gpu.pcie_tx_bytes_per_s),
            _traffic(gpu.nvlink_rx_bytes_per_s, gpu.nvlink_tx_bytes_per_s),
        )
        for gpu in gpus.devices
    ]
    absent: dict[str, list[str]] = {}
    for gpu in gpus.devices:
        for field, words in _SHOWN.items():
            if gpu.status == "ok" and field in gpu.missing:
                absent.setdefault(f"{words}: {gpu.missing[field]}", []).append(str(gpu.index))
    header = ("GPU", "NAME", "USE", "MEMORY", "TEMP", "POWER", "CLOCK", "PCIE", "NVLINK")
    return [
        f"Driver {gpus.driver_version}, for CUDA up to {gpus.cuda_version or MISSING}",
        format_table(header, rows),
        *(f"GPU {gpu.index}: {remark}" for gpu in gpus.devices for remark in _remarks(gpu)),
        *(f"{MISSING} on GPU {','.join(which)}, {why}" for why, which in absent.items()),
    ]


def _process(gpu: Gpu, process: GpuProcess) -> tuple[str, ...]:
    container = "?" if "container" in process.missing else "-"
    if process.container:
        owner = process.container.owner
        container = process.container.label + (f" ({owner})" if owner else "")
    return (
        str(gpu.index) if process.mig_instance is None else f"{gpu.index}/{process.mig_instance}",
        str(process.pid),
        process.user or "?",
        container,
        show(process.memory_bytes, format_size),
        process.command or f"({process.missing.get('command', MISSING)})",
    )


def _processes(gpus: Gpus) -> list[str]:
    rows = [_process(gpu, process) for gpu in gpus.devices for process in gpu.processes or ()]
    header = ("GPU", "PID", "USER", "CONTAINER", "MEMORY", "COMMAND")
    return [format_table(header, rows)] if rows else []


def _largest(title: str, consumers: Sequence[Consumer] | None) -> list[str]:
    shares = [f"{who.name} {format_size(who.memory_bytes)}" for who in consumers or ()]
    return [f"{title}: {', '.join(shares)}"] if shares else []


def _memory(memory: Memory) -> list[str]:
    if memory.limit_bytes is None:
        return [f"RAM: {memory.missing.get('limit_bytes', MISSING)}"]
    limit = ""
    if memory.limit_source == "cgroup":
        limit = f" (a cgroup's limit; the machine has {show(memory.total_bytes, format_size)})"
    swap = used_of_total(memory.swap_used_bytes, memory.swap_total_bytes)
    pressure = f"{MISSING} ({memory.missing.get('pressure')})"
    if memory.pressure:
        pressure = f"some {memory.pressure.some_percent:g}%, full {memory.pressure.full_percent:g}%"
    return [
        f"RAM: {used_of_total(memory.used_bytes, memory.limit_bytes)} used, "
        f"{show(memory.available_bytes, format_size)} available{limit}",
        *([f"{memory.level.upper()}: {memory.warning}"] if memory.warning else []),
        f"Swap: {'none' if memory.swap_total_bytes == 0 else swap}",
        f"Pressure: {pressure}",
        *_largest("Users", memory.users),
        *_largest("Containers", memory.containers),
    ]


def _runs(runs: Sequence[PublicRun]) -> list[str]:
    if not runs:
        return ["No live runs."]
    rows = [
        (
            run.id,
            run.owner,
            run.recipe,
            run.state_word,
            run.stage + ("" if run.progress is None else f" {int(run.progress * 100)}%"),
            f"{run.jobs_running}/{run.jobs_limit}"
            + (f", {run.jobs_held} held" if run.jobs_held else ""),
            format_size(run.memory_bytes) + (" (remote)" if run.remote else ""),
            format_duration(run.elapsed_s),
        )
        for run in runs
    ]
    header = ("RUN", "OWNER", "RECIPE", "STATE", "STAGE", "JOBS", "MEMORY", "TIME")
    return [format_table(header, rows)]


def _cpu(cpu: Cpu) -> list[str]:
    busy = show(cpu.busy_percent, "{:.0f}%".format)
    users = [f"{who.name} {cpu_use(who.cpus)} ({who.program})" for who in cpu.users or ()]
    return [
        f"CPU: {busy} of {show(cpu.count, str)} CPUs, load {load_averages(cpu)}",
        *([f"Busiest, where 100% is one CPU: {', '.join(users)}"] if users else []),
    ]


def _builds(builds: Sequence[Build]) -> list[str]:
    rows = [
        (
            str(build.pid),
            build.user + (f" in {build.container}" if build.container else ""),
            str(len(build.jobs)),
            cpu_use(build.cpus),
            format_size(build.memory_bytes),
            format_duration(build.age_s),
            build.folder or "?",
            build.command,
        )
        for build in builds
    ]
    header = ("PID", "OWNER", "JOBS", "CPU", "MEMORY", "TIME", "FOLDER", "COMMAND")
    return ["Builds that Stoker did not start:", format_table(header, rows)] if rows else []

"""The folder of a long run that never happened, with awkward text wherever a user can put some."""

import math

import msgspec

from tui.base import paths
from tui.config.settings import Settings
from tui.model.check import Check
from tui.model.finding import Finding
from tui.model.governor import Controls, Target
from tui.model.placement import Placement
from tui.model.plan import STAGES, Plan, Step
from tui.model.smoke import Bandwidth, Rank, Rung, SmokeReport
from tui.runs import events
from tui.runs.folder import RunFolder
from tui.runs.request import Request

GIB = 1 << 30
AWKWARD = "<img src=x onerror=alert(1)></pre>``` | [a](b) {{ 7*7 }} @all 模型"
PEAK = 230 * GIB


def _samples():
    for second in range(200, 7000, 5):
        paused = 3000 <= second < 3500
        if second in (3000, 3500):
            controls = Controls(mode="pause" if paused else "run")
            yield events.Controlled(elapsed_s=second, controls=controls)
        limit = 96 if second < 3500 else 64
        swing = 0.5 if paused else 0.5 + 0.35 * math.sin(second / 400) + 0.1 * math.sin(second / 37)
        running = 0 if paused else int(limit * (1 - swing * 0.6))
        yield events.Sampled(
            elapsed_s=second,
            memory_bytes=PEAK if second == 5005 else int((80 + 120 * swing) * GIB),
            budget_bytes=(240 if second < 1500 else 232) * GIB,
            running=running,
            held=96 - running,
            limit=limit,
        )


def _events(text):
    yield events.RunStarted(
        time=1_800_000_000,
        version="0.1.0",
        owner="builder",
        cwd="/src",
        recipe="paddle",
        runtime="docker",
        source=f"/src/{text}",
        stages=STAGES,
    )
    checks = (
        Check(id="driver", title="NVIDIA driver", status="pass", detail="570.86.15"),
        Check(id="shm", title="Shared memory", status="warn", detail=text, fix=f"Run `{text}`."),
        Check(id="ib", title="InfiniBand", status="skip", detail="No adapter."),
    )
    yield events.Checked(checks=checks)
    placement = Placement(
        source="/s", work="/w", cache="/c", python="python3", image_digest="sha256:1"
    )
    yield events.Launched(
        placement=placement, equivalent="docker run -e https_proxy=http://u:hunter2@p"
    )
    for stage, start, end in zip(
        STAGES, (0, 4, 40, 130, 200, 7000, 7060), (4, 40, 130, 200, 7000, 7060, 7200), strict=True
    ):
        yield events.StageStarted(elapsed_s=start, stage=stage)
        if stage == "build":
            yield from _samples()
            targets = (Target("kernels/conv.cu.o", 9 * GIB, 800), Target(text, 6 * GIB, 300))
            yield events.Noted(elapsed_s=end, text=text, needs_person=True)
            yield events.StepFinished(elapsed_s=end, exit_code=0, slowest=targets, largest=targets)
        if stage != "smoke":
            yield events.StageFinished(elapsed_s=end, stage=stage)
    yield events.WheelKept(path="/runs/paddle-3.3-cp310.whl", sha256="ab" * 32, runtime_path="/w")
    finding = Finding(
        cause="nccl-shm",
        line=7,
        title="NCCL ran out of shared memory",
        text=text,
        explanation="The container's `/dev/shm` is too small.",
        fix=text,
    )
    smoke = SmokeReport(
        verdict="failed",
        summary=text,
        framework="paddle",
        backend="nccl",
        rungs=(Rung(name="import", status="pass"), Rung(name="train", status="fail", detail=text)),
        ranks=(Rank(rank=0), Rank(rank=1)),
        losses=(2.3, 1.1),
        bandwidth=(Bandwidth(1 << 20, 12.5), Bandwidth(1 << 28, 180)),
        findings=(finding,),
    )
    yield events.SmokeUpdated(report=smoke)
    yield events.Found(findings=(finding,))
    yield events.RunEnded(elapsed_s=7200, state="failed", summary=f"Training failed: {text}")


def write_run(text=AWKWARD):
    run = RunFolder(paths.private_folder(paths.run_path("270115-080000-ab12")))
    step = Step(stage="build", title="Compile", argv=("make", text))
    plan = Plan(recipe="paddle", source="/src", options={"arch": text}, steps=(step,))
    run.store_request(Request(settings=Settings(source="/src"), plan=plan))
    run.events_path.write_bytes(msgspec.json.Encoder().encode_lines(list(_events(text))))
    tail = f"\x1b[31merror:\x1b[0m {text}\n10%\r100% from-the-environment\n".encode()
    run.log_path.write_bytes(b"early line\n" * 20_000 + b"\xff" + tail)
    return run

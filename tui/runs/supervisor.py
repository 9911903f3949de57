"""The detached process that carries one attempt of a run from its first stage to its end."""

import contextlib
import os
import shutil
import signal
import socket
import sys
import threading
import traceback
from functools import partial
from pathlib import Path

import msgspec

from tui.agent.ending import end_all, own_descendants
from tui.agent.system import adopt_orphans
from tui.errors import StokerError
from tui.runs import control, events
from tui.runs.bench import Bench
from tui.runs.breaker import TIDYING_S, WORK_S
from tui.runs.detach import CODE_FOLDER
from tui.runs.folder import RunFolder
from tui.runs.recorder import Recorder
from tui.runs.request import Request, masker_for
from tui.runs.stages import StageFailed, failure_of, run_stages
from tui.runs.ticker import Ticker
from tui.runs.workbench import Stopped
from tui.secrets import mask

# Disk space set aside, so that a run can still say how it ended when its disk is full.
_RESERVE_BYTES = 256 << 10


def main() -> None:
    """The arguments are inherited descriptors: the control socket, then the locks."""
    listener, *locks = descriptors = [int(argument) for argument in sys.argv[1:]]
    for descriptor in descriptors:
        os.set_inheritable(descriptor, False)
    request = msgspec.json.decode(sys.stdin.buffer.read(), type=Request)
    # Whoever started the run waits for this parent, and is then no ancestor of the build.
    if os.fork():
        os._exit(0)
    run = RunFolder(Path.cwd())
    try:
        bench = Bench(run, request)
    except Exception as error:
        _fail_unstarted(run, request, error)
        return
    control_socket = socket.socket(fileno=listener)
    threading.Thread(target=control.serve, args=(control_socket, bench.obey), daemon=True).start()
    _supervise(bench)
    _notify_and_exit(bench, locks)


def _fail_unstarted(run: RunFolder, request: Request, error: Exception) -> None:
    """Without this the run would read as interrupted, and its cause would be lost."""
    with contextlib.closing(Recorder(run, masker_for(request.settings))) as recorder:
        recorder.record(events.RunEnded(state="failed", summary=_failure(run, error).summary))
    shutil.rmtree(run.path / CODE_FOLDER, ignore_errors=True)


def _failure(run: RunFolder, error: Exception, container_state: str = "") -> StageFailed:
    if isinstance(error, StageFailed):
        return error
    if isinstance(error, StokerError):
        return failure_of(error, container_state)
    if isinstance(error, OSError):
        return failure_of(StokerError(str(error), "Mend that, then `stoker retry`."))
    print(mask(traceback.format_exc()), file=sys.stderr, flush=True)
    crash_log = run.path / "supervisor.log"
    return StageFailed(f"Stoker itself failed: {error!r}\nPlease report {crash_log}.", [])


def _supervise(bench: Bench) -> None:
    def interrupt(number: int, frame: object) -> None:
        summary = f"The supervisor was sent {signal.Signals(number).name}."
        threading.Thread(target=bench.end, args=("interrupted", summary)).start()

    def alert(text: str) -> None:
        threading.Thread(target=_notify, args=(bench, text), daemon=True).start()

    signal.signal(signal.SIGTERM, interrupt)
    signal.signal(signal.SIGINT, interrupt)
    # Not SIG_IGN, which the build would inherit.
    signal.signal(signal.SIGHUP, lambda number, frame: None)
    bench.on_alert = alert
    reserve = bench.path / "reserve"
    with contextlib.suppress(OSError):
        reserve.write_bytes(os.urandom(_RESERVE_BYTES))
    ticker = Ticker(bench)
    ticker.start()
    ending, summary = _outcome(bench)
    _let_go(bench, succeeded=ending == "succeeded")
    ticker.close()
    reserve.unlink(missing_ok=True)
    bench.note(f"Run {ending}. {summary}")
    bench.log.close()
    bench.recorder.record(events.RunEnded(state=ending, summary=summary))
    bench.recorder.close()


def _outcome(bench: Bench) -> tuple[events.Ending, str]:
    failure = StageFailed("", [])
    with contextlib.suppress(Stopped), bench.breaker.allowing(WORK_S):
        try:
            return "succeeded", run_stages(bench)
        except Exception as error:
            asks = isinstance(error, StokerError) and bench.state.placement and not bench.ending
            failure = _failure(bench.run, error, bench.runtime.state() if asks else "")
    # Whatever a step says as it is being ended is no cause.
    bench.found([] if bench.ending else failure.findings)
    return bench.ending or ("failed", failure.summary)


def _let_go(bench: Bench, *, succeeded: bool) -> None:
    for chore in (bench.close_agent, partial(bench.runtime.finish, succeeded)):
        with contextlib.suppress(Stopped), bench.breaker.allowing(TIDYING_S):
            chore()
    if bench.ending:
        # What a broken wait was waiting for, such as a probe and the tool that hangs under it.
        adopt_orphans()
        end_all(own_descendants)


def _notify(bench: Bench, reason: str) -> None:
    if bench.settings.notify.command or bench.settings.notify.webhook:
        from tui.reports.notify import notify

        if problem := notify(bench.settings, bench.state, reason):
            print(mask(problem), file=sys.stderr, flush=True)


def _notify_and_exit(bench: Bench, locks: list[int]) -> None:
    """The locks go before the notice, whose command may be slow, or start the next run."""
    if bench.settings.notify.command or bench.settings.notify.webhook:
        import tui.reports.notify  # noqa: F401
    shutil.rmtree(bench.path / CODE_FOLDER, ignore_errors=True)
    for lock in locks:
        os.close(lock)
    _notify(bench, bench.state.summary)
    # A thread may be stuck in a driver or an engine.
    os._exit(0)

"""Tells a person that a run has ended or needs them, by their own command or webhook."""

import os
import socket
import threading
from urllib.parse import urlsplit

from tui.base import host, secrets
from tui.base.text import format_duration, one_line
from tui.config.settings import Settings
from tui.runs.state import RunState

TIMEOUT_S = 15.0
_LONGEST_VALUE = 2000


def notify(settings: Settings, state: RunState, reason: str) -> str:
    """Returns what went wrong, or nothing. Takes at most `TIMEOUT_S` for each of the two."""
    secrets.register(settings.env)
    values = {
        name: one_line(secrets.mask(value))[:_LONGEST_VALUE]
        for name, value in _values(state, reason).items()
    }
    problems = []
    if settings.notify.command:
        problems.append(_run_command(settings.notify.command, values, settings.source))
    if settings.notify.webhook:
        problems.append(_call_webhook(settings.notify.webhook, values))
    return secrets.mask(" ".join(filter(None, problems)))


def _values(state: RunState, reason: str) -> dict[str, str]:
    machine = socket.gethostname()
    what = "needs you" if state.is_live else state.state
    when = f"after {format_duration(state.elapsed_s)}"
    return {
        "text": f"Stoker on {machine}: {state.recipe} run {state.id} {what} {when}. {reason}",
        "run": state.id,
        "state": state.state,
        "reason": reason,
        "stage": state.stage or "",
        "recipe": state.recipe,
        "host": machine,
        "elapsed_s": f"{state.elapsed_s:.0f}",
        "cause": state.findings[0].cause if state.findings else "",
        "wheel": state.wheel.path if state.wheel else "",
    }


def _run_command(command: str, values: dict[str, str], source: str) -> str:
    variables = {f"STOKER_NOTIFY_{name.upper()}": value for name, value in values.items()}
    cwd = source if os.path.isdir(source) else None
    done = host.run(["/bin/sh", "-c", command], env=variables, timeout_s=TIMEOUT_S, cwd=cwd)
    if done.ok:
        return ""
    said = one_line(done.stderr)[-300:]
    details = f": {said}" if said else ""
    return f"The notify command failed with status {done.exit_code}{details}."


def _call_webhook(address: str, values: dict[str, str]) -> str:
    """The address is itself a credential, so no message holds more of it than its host."""
    import requests

    try:
        parts = urlsplit(address)
    except ValueError:
        parts = urlsplit("")
    if parts.scheme not in ("http", "https") or not parts.hostname:
        return "notify.webhook is not an http or https address."
    # Slack and similar services would treat `<!channel>` and `<address|words>` as markup.
    body = values | {"text": values["text"].replace("<", "‹").replace(">", "›")}
    outcome = [f"gave no answer in {TIMEOUT_S:g} s"]

    def post() -> None:
        try:
            with requests.post(
                address, json=body, timeout=TIMEOUT_S, allow_redirects=False, stream=True
            ) as answer:
                outcome[0] = "" if answer.status_code < 300 else f"answered {answer.status_code}"
        except requests.Timeout:
            pass
        except (OSError, ValueError) as error:
            outcome[0] = f"could not be reached ({type(error).__name__})"

    # The timeout above is for each read, and does not cover a name's look-up.
    sender = threading.Thread(target=post, daemon=True)
    sender.start()
    sender.join(TIMEOUT_S)
    return outcome[0] and f"The webhook at {parts.hostname} {outcome[0]}."

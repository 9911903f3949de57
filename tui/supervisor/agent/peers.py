"""Passes claims on memory between this run's agent and the other runs on the machine."""

import os
from collections.abc import Callable

import msgspec

from tui.base.users import user_name
from tui.inside.agent import wire
from tui.model.governor import MemoryClaim
from tui.runs import public


class PeerExchange:
    def __init__(self, run_id: str, send: Callable[[wire.Message], None]) -> None:
        self._run_id = run_id
        self._send = send
        self._user = user_name(os.geteuid())
        self._sent: list[object] = []

    def exchange(self, claim: MemoryClaim) -> None:
        """Publish the agent's claim and, while it has a step, tell it of the others'."""
        public.publish_claim(self._run_id, claim)
        if claim.limits:
            self.send_peers()

    def send_peers(self) -> None:
        """Runs without a claim are sent too, since they may be about to start a step."""
        own = (self._user, self._run_id)
        peers: list[object] = [
            (
                msgspec.to_builtins(run.claim),
                "" if run.owner == self._user else run.owner,
                (run.owner, run.id) < own,
            )
            for run in public.list_public()
            if (run.owner, run.id) != own and not run.remote
        ]
        if peers != self._sent:
            self._sent = peers
            self._send({"type": "peers", "peers": peers})

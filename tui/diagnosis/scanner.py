"""Reads a log as it grows, in bounded memory, and keeps its findings."""

import re

from tui.base import secrets
from tui.base.encoding import decode_line
from tui.base.text import strip_controls
from tui.diagnosis.lines import Block, count_newlines, normalised
from tui.diagnosis.ranking import RuleHit, root_causes
from tui.diagnosis.rulebook import OWN_NOTE, ActiveRule, Match, MatchedLine, current_rulebook
from tui.diagnosis.rules import UNKNOWN
from tui.model.finding import Finding

# Small enough to stay in the processor's cache. A longer line is read in pieces of this size.
BLOCK_BYTES = 256 << 10
_OVERLAP_BYTES = 2048
_CONTEXT_BYTES = 2048
_CONTEXT_LINES = 3
# How soon an error must follow a line whose rule needs one.
_ERROR_WITHIN_LINES = 40
_MAX_CONTINUATION = 300
_FILLED_LINE = re.compile(rb"\S[^\r\n]*")


class Scanner:
    """The findings do not depend on how the log is cut into chunks."""

    def __init__(self, *, first_line: int = 1, first_offset: int = 0) -> None:
        self._rulebook = current_rulebook()
        self._masker = secrets.masker()
        self._first_line = self._line = first_line
        self._offset = first_offset
        self._returns = 0
        self._unfinished = bytearray()
        self._context = b""
        self._seen: dict[ActiveRule, RuleHit] = {}
        self._awaiting_error: dict[ActiveRule, RuleHit] = {}
        self._awaiting_next_line: RuleHit | None = None
        # While a very long line is read in pieces: the rules that have already counted it.
        self._counted_in_pieces: set[ActiveRule] | None = None

    def feed(self, chunk: bytes) -> None:
        for start in range(0, len(chunk), BLOCK_BYTES):
            self._take(chunk[start : start + BLOCK_BYTES])

    def skip(self, size: int, lines: int) -> None:
        """Passes over whole lines. No rule may match them, or any line near them."""
        self._offset += size
        self._line += lines

    def findings(self) -> list[Finding]:
        """The findings in the complete lines read so far, the root cause first."""
        return [self._finding(seen, count) for seen, count in root_causes(self._seen.values())]

    def finish(self) -> list[Finding]:
        """Call this when the log has ended. It also reads a last line that has no newline."""
        self._scan_unfinished()
        return self.findings()

    def _take(self, chunk: bytes) -> None:
        """Only the line that was left unfinished can be longer than a block."""
        first_end, last_end = chunk.find(b"\n") + 1, chunk.rfind(b"\n") + 1
        self._unfinished += chunk[:first_end] if first_end else chunk
        while len(self._unfinished) > BLOCK_BYTES:
            self._scan_piece()
        if first_end:
            self._scan_unfinished()
            self._scan(chunk[first_end:last_end])
            self._unfinished += chunk[last_end:]

    def _scan_unfinished(self) -> None:
        self._scan(bytes(self._unfinished))
        self._unfinished.clear()
        self._counted_in_pieces = None

    def _scan_piece(self) -> None:
        """Scans one block of a very long line. Pieces overlap, so that no match is cut in two."""
        piece = bytes(self._unfinished[:BLOCK_BYTES])
        if done := piece.rfind(b"\r") + 1:
            self._counted_in_pieces = None
            self._scan(piece[:done])
        else:
            done = BLOCK_BYTES - _OVERLAP_BYTES
            self._counted_in_pieces = self._counted_in_pieces or set()
            self._scan(piece)
            self._offset -= _OVERLAP_BYTES
        del self._unfinished[:done]

    def _scan(self, raw: bytes) -> None:
        if not raw:
            return
        block = Block(raw)
        self._continue_text(block.text, 0)
        for line in self._rulebook.matched_lines(block.text):
            self._apply_matches(block, line)
        if self._line == self._first_line:
            self._returns += raw.count(b"\r")
        self._line += count_newlines(raw)
        self._offset += len(raw)
        self._context = self._text_before(block, len(block.text))

    def _apply_matches(self, block: Block, line: MatchedLine) -> None:
        """Gives the line to the strongest rule whose conditions are met."""
        for match in line.matches:
            if match.clears:
                self._seen.pop(match.active, None)
                self._awaiting_error.pop(match.active, None)
        for match in line.matches:
            if match.clears or not self._in_context(match.active, block, line):
                continue
            if match.active.rule.needs_error and match.active not in self._seen:
                self._awaiting_error[match.active] = self._hit(match, block, line)
                continue
            self._record(match, block, line)
            if self._awaiting_error and not match.active.rule.needs_error:
                self._confirm_awaiting(self._line + block.newlines_before(line.start))
            return

    def _in_context(self, active: ActiveRule, block: Block, line: MatchedLine) -> bool:
        if not active.rule.after:
            return True
        before = _FILLED_LINE.findall(self._text_before(block, line.end))
        nearby = before[-_CONTEXT_LINES - 1 :]
        return any(active.after.occurs_in(normalised(decode_line(text))) for text in nearby)

    def _text_before(self, block: Block, end: int) -> bytes:
        return (self._context + block.text[max(0, end - _CONTEXT_BYTES) : end])[-_CONTEXT_BYTES:]

    def _record(self, match: Match, block: Block, line: MatchedLine) -> None:
        if self._counted_in_pieces is not None:
            if match.active in self._counted_in_pieces:
                return
            self._counted_in_pieces.add(match.active)
        if seen := self._seen.get(match.active):
            seen.count += 1
            return
        seen = self._seen[match.active] = self._hit(match, block, line)
        if seen.rule.cause == UNKNOWN and seen.text.endswith(":"):
            self._awaiting_next_line = seen
            self._continue_text(block.text, line.end)

    def _continue_text(self, text: bytes, start: int) -> None:
        """An error that ends in a colon, as CMake's do, has its message on the next line."""
        if self._awaiting_next_line and (following := _FILLED_LINE.search(text, start)):
            if not following[0].startswith(OWN_NOTE):
                self._awaiting_next_line.text += f" {decode_line(following[0])[:_MAX_CONTINUATION]}"
            self._awaiting_next_line = None

    def _confirm_awaiting(self, error_line: int) -> None:
        for active, seen in self._awaiting_error.items():
            if error_line - seen.line <= _ERROR_WITHIN_LINES:
                self._seen[active] = seen
        self._awaiting_error.clear()

    def _hit(self, match: Match, block: Block, line: MatchedLine) -> RuleHit:
        number = self._line + block.newlines_before(line.start)
        offset = block.raw_offset(line.start)
        is_first = number == self._first_line
        returns = self._returns + block.raw.count(b"\r", 0, offset) if is_first else 0
        return RuleHit(
            match.active.rule, number, self._offset + offset, match.text.strip(), returns
        )

    def _finding(self, seen: RuleHit, count: int) -> Finding:
        only_returns_end_lines = self._line <= self._first_line + 1
        return Finding(
            cause=seen.rule.cause,
            line=seen.line + (seen.returns if only_returns_end_lines else 0),
            text=self._masker.text(strip_controls(seen.text.replace("\r", "^M"))).strip(),
            title=seen.rule.title,
            explanation=seen.rule.explanation,
            fix=seen.rule.fix,
            # Unknown errors need not be the same error.
            count=1 if seen.rule.cause == UNKNOWN else count,
            offset=seen.offset,
        )


def diagnose_bytes(log: bytes) -> list[Finding]:
    scanner = Scanner()
    scanner.feed(log)
    return scanner.finish()

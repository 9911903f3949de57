"""Regular expressions that run in linear time, one by one or hundreds at once.

Hyperscan compiles and finds literal text several times as fast as hundreds of expressions. So a
`Prefilter` looks only for the literals that each pattern needs, and a `Pattern` is compiled when
its literal is first seen. `scripts/bench/diagnose.py --parts` measures what this saves.
"""

import contextlib
import ctypes
import math
import re
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import cache, cached_property
from itertools import product

import hyperscan

from tui.diagnosis.colours import pieces_between_colours, words_between_colours
from tui.diagnosis.lines import line_around, normalised
from tui.diagnosis.literals import Choice, most_selective, required_literals, shortest_bytes

MAX_PATTERN_LENGTH = 500
MAX_GROUPS = 100
_SHORTEST_LITERAL = 3
# A word and the character after it.
_WORDS = re.compile(rb"[a-z]+[^a-z]?")
# The prefilter sees a log's bytes before they are decoded, so it needs each literal in both.
_ENCODINGS = ("utf-8", "gbk")
# A false alarm is a line that has a pattern's literal but does not match the pattern. Compiling
# the prefilter again costs about as much as this many of them.
FALSE_ALARMS_BEFORE_RETUNING = 1000
# One false alarm costs about as much as this many literals that Hyperscan rejects by itself.
_COST_OF_FALSE_ALARM = 20
_MOST_SEQUENCES = 40
_SHARE_WORTH_RETUNING = 0.05

# A line's start and end, and its suspects: the branches whose literals it contains.
Candidate = tuple[int, int, set[int]]


class _Database:
    """Compiled expressions. The lock is needed because threads cannot share Hyperscan's scratch."""

    def __init__(self, expressions: Sequence[bytes]) -> None:
        self._lock = threading.Lock()
        self._database = hyperscan.Database()
        self._database.compile(
            expressions, ids=list(range(len(expressions))), flags=hyperscan.HS_FLAG_CASELESS
        )
        # Compiling frees several MiB that glibc would keep, and that a build can use.
        with contextlib.suppress(AttributeError):
            ctypes.CDLL(None).malloc_trim(0)

    def matches(self, text: bytes) -> list[tuple[int, int]]:
        """Where each match ends, and the index of its expression."""
        found: list[tuple[int, int]] = []
        with self._lock:
            self._database.scan(text, lambda index, _s, end, _f, _c: found.append((end, index)))
        return found


def _spellings(choice: Choice) -> set[bytes]:
    return {text.encode(name, "replace").lower() for text in choice for name in _ENCODINGS}


def _escaped(literal: bytes) -> bytes:
    return b"\\x" + literal.hex(" ").replace(" ", "\\x").encode()


def _counter(text: bytes) -> Callable[[bytes], int]:
    """Counts a literal in the text. Most are ruled out by their words, which is quicker."""
    lowered = text.lower()
    words = b" ".join(set(_WORDS.findall(lowered)))
    is_there = cache(words.__contains__)

    @cache
    def count(literal: bytes) -> int:
        return lowered.count(literal) if all(map(is_there, _WORDS.findall(literal))) else 0

    return count


class _Branch:
    """The text that one alternative of a pattern needs."""

    def __init__(self, choices: list[Choice]) -> None:
        self._choices = [c for c in choices if shortest_bytes(c) >= _SHORTEST_LITERAL]
        self.literals = _spellings(most_selective(self._choices))

    def expressions(self) -> list[bytes]:
        return [_escaped(literal) for literal in self.literals]

    @cached_property
    def needs(self) -> list[set[bytes]]:
        return [_spellings(choice) for choice in self._choices]

    def expressions_rare_in(self, count: Callable[[bytes], int], now: list[bytes]) -> list[bytes]:
        """The literals that are rarest in a text. If none is rare, all of them in sequence."""
        needs = self.needs
        counted = [(sum(map(count, literals)), literals) for literals in needs]
        fewest, rarest = min(counted, key=lambda pair: (pair[0], -min(map(len, pair[1]))))
        # Compiling again is not worth a small gain, so the literals in use stay if they are close.
        close = (literals for n, literals in counted if n <= 2 * fewest)
        rarest = next((each for each in close if now == [*map(_escaped, each)]), rarest)
        can_join = len(needs) > 1 and math.prod(map(len, needs)) <= _MOST_SEQUENCES
        if not can_join or fewest * _COST_OF_FALSE_ALARM <= sum(n for n, _ in counted):
            return [_escaped(literal) for literal in rarest]
        # Not as one expression: Vectorscan 5.4.12 can miss `(a|b).*(c|d)` with many alternatives.
        return [b".*".join(map(_escaped, literals)) for literals in product(*needs)]


class _ColouredBranch(_Branch):
    """The same for text that still has its colour codes."""

    def __init__(self, plain: _Branch) -> None:
        self._plain = plain
        self.literals = _spellings(words_between_colours(most_selective(plain._choices)))

    @cached_property
    def needs(self) -> list[set[bytes]]:
        return [_spellings(pieces_between_colours(choice)) for choice in self._plain._choices]


class Pattern:
    """Matches within one line of UTF-8, in any letter case."""

    def __init__(self, source: str) -> None:
        self.source = normalised(source).decode()

    @cached_property
    def branches(self) -> list[_Branch]:
        return [_Branch(choices) for choices in required_literals(self.source)]

    @cached_property
    def _database(self) -> _Database:
        return _Database([self.source.encode()])

    def ends(self, line: bytes) -> list[int]:
        return [end for end, _ in self._database.matches(line)]

    def occurs_in(self, line: bytes) -> bool:
        is_compiled = "_database" in vars(self)
        return (is_compiled or self._has_literals(line)) and bool(self._database.matches(line))

    def _has_literals(self, line: bytes) -> bool:
        """Spares compiling the pattern for a line that has only some of them."""
        has = (b"\n" + line.lower()).__contains__
        return any(all(any(map(has, each)) for each in branch.needs) for branch in self.branches)

    def _unrolled_length(self) -> int:
        """At least the length with `{n}` repeats written out. Compiling slows steeply with it."""
        repeats = re.findall(r"(\)?)\{(?:\d*,)?(\d{1,9}),?\}", self.source)
        singles = sum(int(count) for group, count in repeats if not group)
        groups = math.prod(max(1, int(count)) for group, count in repeats if group)
        return (len(self.source) + singles) * groups

    def fault(self) -> str | None:
        """Why this pattern cannot be used."""
        if self._unrolled_length() > MAX_PATTERN_LENGTH:
            return (
                f"with its counted repeats written out, it is over {MAX_PATTERN_LENGTH} characters"
            )
        if self.source.count("(") > MAX_GROUPS:
            return f"it has more than {MAX_GROUPS} brackets"
        if re.search(r"\(\?[a-z]*[x#]|\x00", self.source):
            return "comments, the x flag and zero bytes are not supported"
        try:
            self.ends(b"")
        except hyperscan.error as error:
            return str(error).rstrip(".")
        if any(b"" in branch.literals for branch in self.branches):
            return f"every match must contain {_SHORTEST_LITERAL} or more fixed characters in a row"
        return None


class AnyOf:
    """A few patterns, tried on a line in one pass."""

    def __init__(self, sources: Sequence[str]) -> None:
        self._sources = sources

    @cached_property
    def _database(self) -> _Database:
        return _Database([normalised(source) for source in self._sources])

    def occurs_in(self, line: bytes) -> bool:
        return bool(self._sources and self._database.matches(line))


class Prefilter:
    """Picks out the lines that some pattern might match. It never misses one."""

    def __init__(self, patterns: Sequence[Pattern], *, coloured: bool = False) -> None:
        """With `coloured`, the text may have colour codes anywhere but inside a word."""
        self._patterns = patterns
        self._branches = [
            (index, _ColouredBranch(branch) if coloured else branch)
            for index, pattern in enumerate(patterns)
            for branch in pattern.branches
        ]
        self._expressions = [branch.expressions() for _, branch in self._branches]
        self._false_alarms: Counter[int] = Counter()
        self._retune_after = FALSE_ALARMS_BEFORE_RETUNING
        self._is_tuned = False
        self._lock = threading.Lock()
        self._compile()

    def _compile(self) -> None:
        owners: dict[bytes, list[int]] = {}
        for number, expressions in enumerate(self._expressions):
            for expression in expressions:
                owners.setdefault(expression, []).append(number)
        self._compiled = _Database(list(owners)), list(owners.values())

    def _matches(self, text: bytes) -> tuple[list[tuple[int, int]], list[list[int]]]:
        """The matches, and the branches that own each expression."""
        database, owners = self._compiled
        # The newline stands for the start of the first line.
        matches = database.matches(b"\n" + text)
        if len(matches) >= FALSE_ALARMS_BEFORE_RETUNING and not self._is_tuned:
            # Trying all these lines first would also compile patterns that are never needed.
            with self._lock:
                self._retune({n for index in {i for _, i in matches} for n in owners[index]}, text)
            return self._matches(text)
        return matches, owners

    def lines(self, text: bytes) -> set[bytes]:
        """The distinct lines that `candidates` finds, but quicker. `text` ends with a newline."""
        ends = {end - 1 for end, _ in self._matches(text)[0]}
        return {text[text.rfind(b"\n", 0, end) + 1 : text.find(b"\n", end)] for end in ends}

    def candidates(self, text: bytes) -> list[Candidate]:
        matches, owners = self._matches(text)
        lines: list[Candidate] = []
        end = -1
        for match_end, expression in sorted(matches):
            if match_end - 1 > end:
                start, end = line_around(text, match_end - 1)
                suspects: set[int] = set()
                lines.append((start, end, suspects))
            suspects.update(owners[expression])
        return lines

    def patterns_of(self, suspects: set[int]) -> list[int]:
        """The indexes of the patterns to try on a candidate, ascending."""
        return sorted({self._branches[number][0] for number in suspects})

    def occurs_in(self, line: bytes) -> bool:
        database, owners = self._compiled
        for _, expression in database.matches(b"\n" + line):
            for number in owners[expression]:
                if self._patterns[self._branches[number][0]].occurs_in(line):
                    return True
        return False

    def note_false_alarms(self, suspects: list[int], text: bytes) -> None:
        """If a pattern's literal is common in this log, switches to a rarer one of its literals."""
        with self._lock:
            self._false_alarms.update(suspects)
            if self._false_alarms.total() < self._retune_after:
                return
            least = self._retune_after * _SHARE_WORTH_RETUNING
            self._retune([number for number, n in self._false_alarms.items() if n >= least], text)
            self._false_alarms.clear()
            self._retune_after *= 2

    def _retune(self, branches: Iterable[int], text: bytes) -> None:
        count, before = _counter(text), list(self._expressions)
        for number in branches:
            branch = self._branches[number][1]
            self._expressions[number] = branch.expressions_rare_in(count, before[number])
        self._is_tuned = True
        if self._expressions != before:
            self._compile()

"""Ranking, folding, and reading a log in any pieces."""

import random
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tui.diagnosis import diagnose_text
from tui.diagnosis.highlight import error_offsets, severity
from tui.diagnosis.rules import builtin_rules
from tui.diagnosis.scanner import BLOCK_BYTES, Scanner

KILLED = "g++: fatal error: Killed signal terminated program cc1plus\n"
MAKE = "make[2]: *** [ops.o] Error 1\n"
PROGRESS = "[ 10%] Building CXX object ops.o\n"
EXAMPLES = [example for rule in builtin_rules() for example in rule.examples]


def causes(text):
    return [finding.cause for finding in diagnose_text(text)]


def scan(*chunks):
    scanner = Scanner()
    for chunk in chunks:
        scanner.feed(chunk)
    return scanner.finish()


def test_the_root_cause_comes_once_with_its_count_and_place():
    log = PROGRESS + MAKE + (KILLED + MAKE) * 3 + "ninja: build stopped: subcommand failed.\n"
    [found] = diagnose_text(log)
    assert (found.cause, found.line, found.count, found.text) == ("oom", 3, 3, KILLED.strip())
    assert log[found.offset :].startswith(KILLED)


def test_follow_on_errors_fold_even_when_they_come_first():
    log = "NCCL WARN Net : Connection closed by remote peer a<1>\nCUDA out of memory.\n"
    assert causes(log) == ["gpu-oom"]


def test_independent_faults_are_all_named_strongest_first():
    assert causes("a.cc:1:2: error: expected ';'\n" + KILLED) == ["oom", "compile-error"]


def test_an_unknown_failure_shows_its_first_real_error_and_not_a_wrapper():
    log = "FAILED: gen.h\nfatal: not a git repository\nKeyError: 'a'\nValueError: b\n" + MAKE
    [found] = diagnose_text(log)
    assert (found.cause, found.line, found.text) == ("unknown", 3, "KeyError: 'a'")


def test_an_unknown_cmake_error_brings_its_message():
    [found] = diagnose_text("CMake Error at CMakeLists.txt:4 (message):\n\n  Set FROB first.\n")
    assert found.text == "CMake Error at CMakeLists.txt:4 (message): Set FROB first."


def test_a_probe_for_a_missing_program_counts_only_if_a_failure_follows_soon():
    probe = "sh: 1: doxygen: not found\n"
    assert causes(probe + PROGRESS) == []
    assert causes(probe + PROGRESS * 100 + MAKE) == ["unknown"]
    assert causes(probe + PROGRESS * 100 + probe + MAKE) == ["tool-missing"]


def test_a_library_is_missing_under_a_cmake_error_and_not_under_a_warning():
    log = "CMake {} at Find.cmake:1 (message):\n  Could NOT find Snappy (missing: DIR)\n"
    assert causes(log.format("Error")) == ["library-missing"]
    assert causes(log.format("Warning")) == []


def test_a_download_that_worked_at_the_second_try_is_no_failure():
    failed = "fatal: unable to access 'https://example.com/a.git/': Empty reply from server\n"
    assert causes(failed) == ["network-download"]
    assert causes(failed + "-- Had to git clone more than once: 2 times.\n") == []


def test_a_generator_that_scikit_build_only_tried_is_no_failure():
    tried = (
        'CMake Error: CMake was unable to find a build program corresponding to "Ninja".\n'
        "-- Configuring incomplete, errors occurred!\n"
    )
    assert causes(tried) == ["tool-missing"]
    assert causes(tried + "-- Trying 'Unix Makefiles' generator - success\n") == []


def test_stokers_own_notes_raise_nothing():
    assert causes(f"[stoker] {KILLED}") == []


def test_findings_so_far_wait_for_the_end_of_a_line():
    scanner = Scanner(first_line=100, first_offset=5000)
    scanner.feed(f"{PROGRESS}make: *** [clean] Error 137".encode())
    assert scanner.findings() == []
    scanner.feed(f" (ignored)\n{KILLED}".encode())
    [found] = scanner.findings()
    assert (found.line, found.offset) == (102, 5000 + len(PROGRESS) + 38)


def test_a_findings_text_holds_no_secret_and_no_escape(monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_abcdef123")
    [found] = diagnose_text(
        "fatal: unable to access 'https://me:pw@h/': hf_abcdef123\x1b]0;x\x07\b"
    )
    assert found.text == "fatal: unable to access 'https://***@h/': ***"


@pytest.mark.parametrize("before", [0, 5000, BLOCK_BYTES - 30, 3 * BLOCK_BYTES - 4200])
def test_one_enormous_line(before):
    warning = "a.cc:1:2: warning: unused " + "x" * 1000
    log = f"ok\n{warning}{'x' * before} {KILLED.strip()} {'y' * BLOCK_BYTES}\n"
    [found] = diagnose_text(log)
    assert (found.cause, found.line, found.count) == ("oom", 2, 1)
    assert KILLED.strip() in found.text and len(found.text) < 500


@pytest.mark.parametrize("filler", [b"x", b"10%\r", b"Killed\n" + b"x" * 2000 + b"\n"], ids=len)
def test_memory_does_not_grow_with_the_log(filler):
    scanner, chunk = Scanner(), filler * (65536 // len(filler))
    tracemalloc.start()
    for _ in range(100):
        scanner.feed(chunk)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 3 << 20


line_parts = st.sampled_from([e.encode() for e in EXAMPLES]) | st.binary(max_size=8)
separators = st.sampled_from([b"\n", b"\r\n", b"\r", b" ", b"\x1b[0m\n", b"\n\n\xc2\xa0"])
logs = st.lists(st.tuples(line_parts, separators), max_size=12).map(
    lambda pairs: b"".join(part + separator for part, separator in pairs)
)


@settings(derandomize=True, deadline=None, max_examples=200, database=None)
@given(log=logs, size=st.integers(1, 90))
def test_any_cut_gives_the_same_findings(log, size):
    assert scan(*(log[i : i + size] for i in range(0, len(log), size))) == scan(log)


@pytest.mark.parametrize("seed", range(6))
def test_any_cut_of_enormous_lines_gives_the_same_findings(seed):
    chance = random.Random(seed)
    log = b"".join(
        chance.choice([b"x", b"9%\r", b"ok\n"]) * chance.randrange(BLOCK_BYTES)
        + b" "
        + chance.choice(EXAMPLES).encode()
        + chance.choice([b"\n", b"\r", b" "])
        for _ in range(8)
    )
    size = chance.randrange(1000, 2 * BLOCK_BYTES)
    whole = scan(log)
    assert whole
    assert scan(*(log[i : i + size] for i in range(0, len(log), size))) == whole


def test_scanners_in_threads_do_not_disturb_each_other():
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(causes, [PROGRESS * 20_000 + KILLED] * 16))
    assert results == [["oom"]] * 16


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("\x1b[1ma.cc:1:2: \x1b[31merror: \x1b[0mexpected ';'", "error"),
        ("Killed", "error"),
        (MAKE.strip(), "error"),
        ("a.cc:1:2: \x1b[35mwarning: \x1b[0munused", "warning"),
        ("CMake Warning at a.cmake:1 (message):", "warning"),
        ("make: [clean] Error 1 (ignored)", None),
        ("[  5%] Building CXX object errors.dir/warning.cc.o", None),
        ("", None),
    ],
)
def test_severity(line, expected):
    assert severity(line) == expected


@settings(derandomize=True, deadline=None, max_examples=100, database=None)
@given(st.lists(st.sampled_from([*EXAMPLES, "ok", "9%\r\x1b[KKilled\rKilled"]), max_size=10))
def test_error_offsets_are_those_of_the_lines_that_severity_calls_errors(texts):
    block, expected = b"", []
    for line in "\n".join(texts).split("\n"):
        expected += [len(block)] if severity(line) == "error" else []
        block += f"{line}\n".encode()
    assert error_offsets(block) == expected

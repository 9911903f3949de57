"""`stoker diagnose`, and the user's own rules."""

import gzip
import json
import subprocess
import sys

import pytest

from tests.rig import ROOT
from tests.rig.cli import stoker
from tui.base.errors import UsageError
from tui.diagnosis import diagnose_text
from tui.diagnosis.rules import check_user_rules

LICENCE = """
[[rule]]
cause = "licence-server"
title = "No compiler licence"
fix = "Ask for a seat."
patterns = ['(checkout|renewal) of licen[cs]e \\w+ failed']
examples = ["icc: checkout of license CComp failed"]
"""


def causes(text):
    return [finding.cause for finding in diagnose_text(text)]


def test_it_prints_the_cause_with_its_fix(tmp_path):
    (tmp_path / "a.log").write_text("ok\nKilled\n")
    done = stoker("diagnose", "a.log", cwd=tmp_path)
    assert done.returncode == 0
    assert "[oom, line 2]" in done.stdout and "Fix: " in done.stdout


@pytest.mark.parametrize(("log", "found"), [(b"Killed\n", ["oom"]), (b"ok\n", []), (b"", [])])
def test_json_from_a_compressed_pipe(log, found):
    command = [sys.executable, "-m", "tui", "diagnose", "-", "--json"]
    done = subprocess.run(command, input=gzip.compress(log), capture_output=True, cwd=ROOT)
    findings = json.loads(done.stdout)["findings"]
    assert [finding["cause"] for finding in findings] == found
    assert all({"line", "text", "explanation", "fix"} <= finding.keys() for finding in findings)


@pytest.mark.parametrize(("name", "message"), [("gone", "No such file"), (".", "Is a directory")])
def test_a_wrong_path_gets_one_message(name, message, tmp_path):
    done = stoker("diagnose", name, cwd=tmp_path)
    assert done.returncode == 2
    assert message in done.stderr and "Traceback" not in done.stderr


def test_showing_findings_does_not_load_the_matcher():
    code = "import sys, tui.model.finding; sys.exit('hyperscan' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], cwd=ROOT).returncode == 0


def test_a_users_rule_as_windows_saves_it(user_rules):
    line = "icc: error: Renewal of licence X failed"
    assert causes(line) == ["unknown"]
    user_rules(LICENCE.replace("cause", "Cause").replace("\n", "\r\n").encode("utf-8-sig"))
    [found] = diagnose_text(line)
    assert (found.cause, found.fix) == ("licence-server", "Ask for a seat.")


def test_a_user_can_add_a_wording_to_a_cause_or_silence_a_line(user_rules):
    user_rules(
        "[[rule]]\ncause = 'oom'\npatterns = 'reaped by memguard'\n"
        "[[rule]]\nstrength = 'harmless'\npatterns = ['expected failure']\n"
    )
    assert diagnose_text("cc1plus reaped by memguard")[0].title == "Out of memory"
    assert causes("expected failure: No space left on device") == []


def test_a_pattern_that_would_backtrack_for_ever_does_not(user_rules):
    user_rules("[[rule]]\ncause = 'slow'\npatterns = ['aaa(a+)+$', 'aaa(.*a){12}b']\n")
    check_user_rules()
    assert causes("a" * 100_000 + "!\n") == []
    assert causes("aaaaaaa\n") == ["slow"]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("patterns = ['open(']", "3: the pattern `open.` cannot be used"),
        ("patterns = ['(abc)\\1']", "3: the pattern .* cannot be used"),
        ("patterns = ['abc(?=d)']", "3: the pattern .* cannot be used"),
        ("patterns = ['(a+)+$']", "3 or more fixed characters"),
        ("patterns = ['.*']", "cannot be used"),
        ("patterns = ['abc((x{99}){99}){99}']", "repeats written out"),
        (f"patterns = ['{'(' * 200}abc{')' * 200}']", "brackets"),
        ("patterns = []", "has no pattern"),
        ("patterns = ['abc']\nexamples = ['xyz']", "4: no pattern matches the example"),
        ("pattern = 'abc'", "Did you mean `patterns`"),
    ],
    ids=lambda value: value[:24],
)
def test_a_broken_rule_is_reported_and_cannot_end_a_run(body, message, user_rules):
    user_rules(f"[[rule]]\ncause = 'mine'\n{body}\n")
    with pytest.raises(UsageError, match=message):
        check_user_rules()
    assert causes("Killed") == ["oom"]

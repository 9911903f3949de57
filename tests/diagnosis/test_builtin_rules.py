"""Every rule is checked against its own examples. `scripts/bench/causes.py` uses real logs."""

import os
import subprocess
import sys

import pytest

from tests.rig import ROOT
from tui.diagnosis import diagnose_text
from tui.diagnosis.lines import normalised
from tui.diagnosis.matching import Pattern
from tui.diagnosis.rules import builtin_rules, load_rules

RULES = builtin_rules()
each_rule = pytest.mark.parametrize("rule", RULES, ids=lambda r: f"{r.cause}-{r.strength}")


@each_rule
def test_examples_give_the_rules_own_finding(rule):
    assert rule.examples
    completed = load_rules()[RULES.index(rule)] if rule.cause else None
    for example in rule.examples:
        found = [(f.cause, f.explanation) for f in diagnose_text(example)]
        if completed:
            assert found == [(completed.cause, completed.explanation)], example
            assert completed.title and completed.explanation and completed.fix
        else:
            assert found == [], example


@each_rule
def test_every_pattern_is_sound_and_has_an_example(rule):
    lines = [normalised(line) for example in rule.examples for line in example.split("\n")]
    for source in (*rule.patterns, *rule.unless, *rule.after, *rule.cleared_by):
        assert Pattern(source).fault() is None, source
    for pattern in map(Pattern, rule.patterns):
        assert any(pattern.occurs_in(line) for line in lines), pattern.source


def test_rules_fold_only_under_causes_that_exist():
    assert {cause for rule in RULES for cause in rule.folds_under} <= {r.cause for r in RULES}


@pytest.mark.parametrize(("label", "status", "right"), [("oom", 0, 2), ("disk-full", 1, 1)])
def test_a_folder_of_labelled_logs_is_scored(label, status, right, tmp_path):
    (tmp_path / "a.log").write_text("Killed\n")
    (tmp_path / "b.log").write_text("make: [clean] Error 1 (ignored)\n")
    (tmp_path / "cases.tsv").write_text(f"file\tcause\na.log\t{label}\nb.log\tnone\n")
    command = [sys.executable, ROOT / "scripts/bench/causes.py"]
    env = os.environ | {"STOKER_FAILURE_LOGS": str(tmp_path)}
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    assert done.returncode == status
    assert f"{right} of 2 logs" in done.stdout

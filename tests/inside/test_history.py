import shutil
from pathlib import Path

import pytest

from tui.base.errors import StokerError
from tui.inside.governor.forecast import MOST_TARGETS, Forecaster
from tui.supervisor.agent.history import History

PROFILE = "0408102040607f9fbfff"


def stored(tree, content):
    history = History(tree)
    history.path.parent.mkdir(parents=True)
    history.path.write_bytes(content)
    return history


def test_a_file_of_format_1_opens(tmp_path):
    history = stored(tmp_path, b"")
    shutil.copy(Path(__file__).with_name("history-format-1.json"), history.path)
    history.load()
    forecaster = Forecaster()
    forecaster.load_history(history.targets)
    assert forecaster.known("attn/fwd.cu.o")[:2] == (9 << 30, 412.5)
    assert history.work_s("make") == 415.75


def test_a_newer_format_is_refused_and_kept(tmp_path):
    history = stored(tmp_path, b'{"format": 2, "targets": {}}')
    with pytest.raises(StokerError, match="newer Stoker"):
        history.load()
    history.save()
    assert b'"format": 2' in history.path.read_bytes()


@pytest.mark.parametrize(
    "content", [b"", b'{"format": 1, "targ', b"\xff", b'{"format":1,"targets":[["a",1,1,"zz"]]}']
)
def test_a_damaged_file_is_an_empty_history(tmp_path, content):
    history = stored(tmp_path, content)
    history.load()
    assert history.targets == []


def test_the_newest_targets_are_kept_for_each_tree(tmp_path):
    history = History(tmp_path)
    history.learn((f"{n}.o", 1, 1.0, PROFILE) for n in range(MOST_TARGETS + 5))
    history.save()
    again, other = History(tmp_path), History(tmp_path / "other")
    again.load(), other.load()
    assert (len(again.targets), again.targets[0][0], other.targets) == (MOST_TARGETS, "5.o", [])

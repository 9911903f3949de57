import re

import pytest

from tests.recipes.trees import AWKWARD, checkout
from tests.rig.cli import stoker
from tui.config.load import load_settings
from tui.recipes.planner import make_plan


def test_the_config_changes_nothing_until_it_is_edited(tmp_path):
    tree = checkout(tmp_path, "paddle")
    before = make_plan(load_settings({"source": str(tree)}))
    stoker("init", cwd=tree, expect=0)
    settings = load_settings({"source": str(tree)})
    assert settings.recipe == "paddle"
    assert make_plan(settings).steps == before.steps


def test_every_commented_line_can_be_switched_on(tmp_path):
    tree = checkout(tmp_path, "paddle")
    stoker("init", cwd=tree, expect=0)
    config = tree / "stoker.toml"
    config.write_text(re.sub(r"(?m)^# (\w+ = )", r"\1", config.read_text()))
    settings = load_settings({"source": str(tree)})
    assert settings.options["PY_VERSION"] == "3.10"
    assert make_plan(settings).options["WITH_GPU"] == "ON"


def test_flags_are_kept_and_credentials_are_not(tmp_path):
    tree = checkout(tmp_path, "cmake")
    (tree / "mine.toml").write_text('extends = "cmake"\n')
    flags = ["--recipe", "mine.toml", "--jobs", "96", "--memory", "1.5G", "--gpus", "0,1"]
    flags += ["--set", f"BUILD_DIR={AWKWARD}", "--mount", f"{tmp_path}:/data:ro", "--env", "A=1"]
    flags += ["--env", "MY_TOKEN=swordfish", "--pip-index", "https://me:hunter22@example.com"]
    stoker("init", *flags, cwd=tree, expect=0)
    assert not re.search("swordfish|hunter22", (tree / "stoker.toml").read_text())

    moved = tree.rename(tmp_path / "moved")
    settings = load_settings({"source": str(moved)})
    assert (settings.jobs, settings.memory, settings.gpus) == (96, 3 << 29, "0,1")
    assert (settings.env, settings.mounts[0].readonly) == ({"A": "1"}, True)
    assert make_plan(settings).artefact == AWKWARD


def test_a_secret_among_a_values_words_is_left_out(tmp_path):
    stoker("init", "--env", "FETCH_ARGS=--token typ3dt0ken", cwd=tmp_path, expect=0)
    written = (tmp_path / "stoker.toml").read_text()
    assert "FETCH_ARGS is left out" in written
    assert "typ3d" not in written


def test_a_folder_that_no_recipe_fits(tmp_path):
    stoker("init", cwd=tmp_path, expect=0)
    assert load_settings({"source": str(tmp_path)}).recipe is None


@pytest.mark.parametrize("name", ["stoker.toml", "config.toml"])
def test_an_existing_config_is_neither_overwritten_nor_hidden(tmp_path, name):
    (tmp_path / name).write_text("stoker = 1\n")
    assert name in stoker("init", cwd=tmp_path, expect=2).stderr
    assert {p.name: p.read_text() for p in tmp_path.iterdir()} == {name: "stoker = 1\n"}


def test_a_bad_option_leaves_no_file(tmp_path):
    stoker("init", "--recipe", "paddle", "--set", "nonsense=1", cwd=tmp_path, expect=2)
    assert not list(tmp_path.iterdir())

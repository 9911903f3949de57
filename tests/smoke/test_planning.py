"""What `stoker smoke` chooses, and what it refuses."""

import sys
from pathlib import Path

import pytest

from tests.rig.cli import stoker
from tests.smoke.support import make_environment, make_wheel
from tests.standins.extension import shared_object
from tui.base.errors import UsageError
from tui.config.load import load_settings
from tui.smoke.planning import plan_smoke
from tui.telemetry.model import Gpus


def plan(recipe=None, runtime=None, **smoke):
    return plan_smoke(load_settings({"recipe": recipe, "runtime": runtime, "smoke": smoke}))[1]


def environment_with(folder, *modules):
    files = {f"{module}/__init__.py": "" for module in modules}
    return make_environment(
        folder, sys.executable, make_wheel(folder / "a-1-py3-none-any.whl", files)
    )


def test_the_active_environment_is_tested_and_its_framework_selects_the_recipe(
    tmp_path, monkeypatch
):
    monkeypatch.setenv("VIRTUAL_ENV", str(environment_with(tmp_path / "active", "torch")))
    chosen = plan()

    assert (chosen.recipe, chosen.builds, chosen.runtime) == ("pytorch", False, "local")
    assert (chosen.smoke.python, chosen.smoke.device) == (f"{tmp_path}/active/bin/python", "gpu")


def test_stoker_s_own_python_is_taken_only_for_a_framework_that_it_alone_has(tmp_path, monkeypatch):
    monkeypatch.setenv("VIRTUAL_ENV", str(environment_with(tmp_path / "active")))
    own = environment_with(tmp_path / "own", "paddle") / "bin/python"
    monkeypatch.setattr(sys, "executable", str(own))

    assert plan("paddle").smoke.python == str(own)
    assert plan("pytorch").smoke.python == f"{tmp_path}/active/bin/python"


def test_two_frameworks_need_a_choice(tmp_path):
    with pytest.raises(UsageError, match="has paddle and pytorch"):
        plan(python=str(environment_with(tmp_path / "both", "paddle", "torch")))


def test_a_package_s_name_selects_the_recipe():
    assert plan(package="PaddlePaddle_GPU==3.2.0").recipe == "paddle"


@pytest.mark.parametrize(
    ("version", "recipe"), [("1.15.5+deeprec2306", "deeprec"), ("2.16.1", "tensorflow")]
)
def test_deeprec_is_told_from_tensorflow_2_by_its_version(tmp_path, version, recipe):
    name = f"tensorflow-{version}-cp38-cp38-linux_x86_64.whl"
    wheel = make_wheel(tmp_path / name, {"tensorflow/__init__.py": ""})
    installed = make_environment(tmp_path / "env", sys.executable, wheel)

    for given in ({"wheel": wheel}, {"package": f"tensorflow=={version}"}, {"python": installed}):
        chosen = plan(**{key: str(value) for key, value in given.items()})
        assert chosen.recipe == recipe
        assert "you chose it" not in [choice.reason for choice in chosen.choices]


@pytest.mark.parametrize(
    ("links", "requires", "recipe"),
    [
        ("libtorch_cpu.so", [], "torch-extension"),
        ("libother.so", ["torch>=2"], "torch-extension"),
        ("libother.so", ["numpy"], "python"),
        (None, ["torch>=2"], "python"),
    ],
)
def test_a_wheel_with_compiled_modules_for_pytorch_is_an_extension(
    tmp_path, links, requires, recipe
):
    files = {"ops/_C.so": shared_object("", needs=links)} if links else {"ops/__init__.py": ""}
    wheel = make_wheel(tmp_path / "ops-1-py3-none-any.whl", files, requires)

    assert plan(wheel=str(wheel), device="cpu").recipe == recipe


def test_with_no_gpu_an_extensions_wheel_is_only_imported(tmp_path, monkeypatch):
    monkeypatch.setattr("tui.smoke.planning.read_gpus", Gpus)
    files = {"ops/_C.so": shared_object("", needs="libtorch_cpu.so")}
    wheel = make_wheel(tmp_path / "ops-1-py3-none-any.whl", files)

    assert plan(wheel=str(wheel)).smoke.framework == "import"


def test_a_recipe_that_was_named_is_shown_as_chosen():
    assert plan("paddle", package="torch").choices[0].reason == "you chose it"


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"wheel": "absent-1-py3-none-any.whl"}, "There is no file"),
        ({"wheel": "cut-1-py3-none-any.whl"}, "cut short"),
        ({"wheel": "renamed.whl"}, "not a wheel's name"),
        ({"wheel": "renamed.whl", "package": "torch"}, "Give one of them"),
        ({"package": "--index-url=x"}, "not a requirement"),
        ({"recipe": "paddle", "python": "./absent"}, "no Python at"),
        ({"recipe": "nccl", "device": "cpu"}, "only on GPUs"),
        ({"recipe": "python", "device": "gpu"}, "only imports"),
        ({"recipe": "paddle", "runtime": "docker", "nodes": "2"}, "Kubernetes"),
    ],
)
def test_bad_input_is_refused(given, words):
    for name in ("cut-1-py3-none-any.whl", "renamed.whl"):
        Path(name).write_bytes(b"PK")

    with pytest.raises(UsageError, match=words):
        plan(**given)


@pytest.mark.parametrize("flag", [("--ranks", "0"), ("--device", "tpu")])
def test_a_bad_flag_gets_one_message_and_starts_nothing(flag, stoker_home):
    done = stoker("smoke", "--recipe", "paddle", *flag, expect=2)

    assert flag[1] in done.stderr
    assert "Traceback" not in done.stderr
    assert not list(stoker_home.glob("runs/*"))

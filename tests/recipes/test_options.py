"""`--set`, as people type it."""

import os

import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from tests.recipes.trees import AWKWARD, plan_for, run_steps, script
from tests.rig.cli import stoker
from tui.base.errors import UsageError


def cmake_line(tmp_path, **options):
    text = script(plan_for(tmp_path, "paddle", options), "configure")
    return " ".join(text[text.index("cmake ") :].replace("\\\n", "").split())


def test_paddle_reads_like_its_guide(tmp_path):
    assert cmake_line(tmp_path).startswith(
        "cmake .. -DPY_VERSION=3.10 -DWITH_GPU=ON -DWITH_DISTRIBUTE=ON -DWITH_NCCL=ON"
    )


@pytest.mark.parametrize("key", ["WITH_GPU", "with_gpu", "With-Gpu", "-DWITH_GPU"])
@pytest.mark.parametrize("value", ["OFF", "off", "false", "0", " no "])
def test_keys_and_switches_in_any_spelling(tmp_path, key, value):
    assert "-DWITH_GPU=OFF" in cmake_line(tmp_path, **{key: value})


@pytest.mark.parametrize("typed", ["80 90", "80,90", "8.0;9.0", "sm_80, sm_90", "80 80 90"])
def test_architectures_are_rewritten_and_made_manual(tmp_path, typed):
    line = cmake_line(tmp_path, cuda_arch_bin=typed)
    assert "-DCUDA_ARCH_NAME=Manual -DCUDA_ARCH_BIN='80 90'" in line


@pytest.mark.parametrize(
    ("recipe", "name", "typed", "value", "capabilities"),
    [
        ("pytorch", "TORCH_CUDA_ARCH_LIST", "8.0;9.0+PTX", "8.0;9.0+PTX", ("8.0", "9.0")),
        ("pytorch", "TORCH_CUDA_ARCH_LIST", "sm_90a 120+ptx", "9.0a;12.0+PTX", ("9.0", "12.0")),
        ("pytorch", "TORCH_CUDA_ARCH_LIST", "Ampere", "Ampere", ()),
        (
            "tensorflow",
            "HERMETIC_CUDA_COMPUTE_CAPABILITIES",
            "80,compute_90",
            "sm_80,compute_90",
            ("8.0", "9.0"),
        ),
        ("nccl", "NVCC_GENCODE", "-arch=sm_86", "-arch=sm_86", ("8.6",)),
    ],
)
def test_architectures_in_a_projects_own_notation(
    tmp_path, recipe, name, typed, value, capabilities
):
    plan = plan_for(tmp_path, recipe, {name: typed})
    assert (plan.options[name], plan.architectures) == (value, capabilities)


@pytest.mark.parametrize("typed", ["8o", "800", "8", "80 9", "8.5", "Amper", "-arch=sm_8o"])
@pytest.mark.parametrize("flag", ["options", "env"])
def test_a_mistyped_architecture_is_refused(tmp_path, typed, flag):
    with pytest.raises(UsageError, match="TORCH_CUDA_ARCH_LIST cannot be"):
        plan_for(tmp_path, "torch-extension", **{flag: {"TORCH_CUDA_ARCH_LIST": typed}})


def test_a_family_takes_the_place_of_detected_architectures(tmp_path, machine):
    machine((8, 0))
    line = cmake_line(tmp_path, CUDA_ARCH_NAME="All")
    assert "-DCUDA_ARCH_NAME=All" in line
    assert "CUDA_ARCH_BIN" not in line


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"WITH_GUP": "ON"}, "Did you mean `WITH_GPU`?"),
        ({"WITH_ONNXRUNTIME": "ON"}, "cmake_args"),
        ({"–DWITH_GPU": "ON"}, "en dash"),
        ({"cmake_args": "-DA=1 –DB=2"}, "en dash"),
        ({"CUDA_ARCH_BIN": "“80 90”"}, "curly quote"),
        ({"CUDA_ARCH_BIN": "80，90"}, "full-width"),
        ({"build_dir": "“build”"}, "curly quote"),
        ({"WITH_GPU": "maybe"}, "Choose from: ON, OFF"),
        ({"cmake_args": "-DA='1"}, "quotation"),
        ({"build_dir": ""}, "needs a value"),
        ({"PY_VERSION": "3\nrm x"}, "line break"),
        ({"CUDA_ARCH_BIN": "80", "CUDA_ARCH_NAME": "Auto"}, "discards CUDA_ARCH_BIN"),
        ({"cmake_args": "-DCUDA_ARCH_BIN=80"}, "--set CUDA_ARCH_BIN"),
    ],
)
def test_refusals(tmp_path, options, words):
    with pytest.raises(UsageError) as refusal:
        plan_for(tmp_path, "paddle", options)
    assert words in str(refusal.value)


def test_a_refusal_is_one_message_and_leaves_nothing(tmp_path, stoker_home):
    done = stoker("build", "--recipe", "paddle", "--set", "with_gup=1", cwd=tmp_path, expect=2)
    assert "Did you mean `WITH_GPU`?" in done.stderr
    assert "Traceback" not in done.stderr
    assert not list(tmp_path.iterdir())
    assert not list(stoker_home.glob("runs/*"))


def test_paths_keep_their_punctuation_and_expand_home(tmp_path):
    plan = plan_for(tmp_path, "cmake", {"build_dir": "~/构建：一—二"})
    assert plan.artefact == os.path.expanduser("~/构建：一—二")


VALUES = st.text(" !\"#$%&'()*;<=>?[\\]`{|}~-_a1/目", min_size=1).filter(lambda v: v == v.strip())


@settings(max_examples=60, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(value=VALUES)
@example(value=AWKWARD)
@example(value="{{a}}")
@example(value="-n")
def test_values_stay_data(tmp_path, user_recipe, value):
    user_recipe(
        "mine",
        'options.a = ""\nenv = { ALONE = "{{a}}", MIXED = "$STOKER_JOBS:{{a}}" }\n'
        """steps.build = 'printf "%s\\n" {{a}} --flag={{ a }} "$ALONE" "$MIXED"'\n""",
    )
    done = run_steps(plan_for(tmp_path, "mine", {"a": value}), tmp_path, "build")
    assert done.stdout.splitlines() == [value, f"--flag={value}", value, f"2:{value}"]


def test_a_word_with_an_empty_option_is_left_out(tmp_path, user_recipe):
    user_recipe(
        "mine",
        "options.a = ''\nenv.UNSET = 'x{{a}}'\n"
        "steps.build = '''# It's empty.\n"
        'echo one -D={{a}}"x y" \\\n  {{a}} \\\n  "$HOME"/{{a}}\n'
        "echo ${UNSET-'two'}\n'''\n",
    )
    assert run_steps(plan_for(tmp_path, "mine"), tmp_path, "build").stdout == "one\ntwo\n"


def test_the_users_variables_win_unless_the_recipe_builds_on_them(tmp_path, user_recipe):
    user_recipe("mine", 'env = { A = "own", B = "own:$B" }\nsteps.build = "echo $A $B"\n')
    theirs = {"A": "theirs", "B": "theirs"}
    done = run_steps(plan_for(tmp_path, "mine", env=theirs), tmp_path, "build", **theirs)
    assert done.stdout == "theirs own:theirs\n"

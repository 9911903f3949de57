"""`--dry-run`, proven by pasting its output into a shell."""

import os
import subprocess

import pytest

from tests.recipes.trees import AWKWARD, checkout
from tests.rig import require_program
from tests.rig.cli import stoker
from tests.standins import nvml
from tui.recipes import catalog
from tui.recipes.demo import prepare_source


def dry_run(*arguments, **options):
    return stoker(arguments[0], "--dry-run", *arguments[1:], expect=0, **options).stdout


def paste(text):
    """The last line shows that the shell is still there."""
    return subprocess.run(
        [require_program("bash")],
        input=f'{text}\necho "status $?"\n',
        cwd="/",
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ).stdout


@pytest.mark.heavy
def test_paddles_commands_build_and_install(tmp_path, offline_pip, stoker_home):
    require_program("nvcc")
    tree = checkout(tmp_path / "a folder", "paddle")
    text = dry_run("build", "--runtime", "local", "--set", "cuda_arch_bin=8.0,9.0", cwd=tree)
    assert not (tree / "build").exists()
    assert not stoker_home.exists()
    assert paste(text).endswith("status 0\n")
    (python,) = stoker_home.glob("cache/local/by-hand/*/venv/bin/python")
    code = "import paddle; print(paddle.BUILT_WITH['architectures'])"
    assert subprocess.check_output([python, "-c", code], text=True) == "80 90\n"


def test_the_demos_commands_in_a_container(tmp_path, docker_engine):
    require_program("docker")
    tree = prepare_source().rename(tmp_path / AWKWARD)
    text = dry_run("build", "--set", "quick=1", *docker_engine.flags, cwd=tree)
    # An engine that is itself in a container may not raise this limit.
    output = paste(text.replace("--ulimit memlock=-1", ""))
    assert output.endswith("status 0\n"), output
    (container,) = docker_engine.containers()
    python = "/var/tmp/stoker/runs/by-hand/venv/bin/python"
    assert container.exec_run([python, "-I", "-c", "import stoker_demo"]).exit_code == 0
    assert not list(tmp_path.rglob("hit"))


def test_a_failing_step_ends_the_script_and_not_the_shell(tmp_path, user_recipe):
    user_recipe("mine", 'steps = { configure = "cat; exit 7", build = "touch built" }\n')
    assert paste(dry_run("build", "--recipe", "mine", cwd=tmp_path)) == "status 7\n"
    assert not (tmp_path / "built").exists()


def test_any_command(tmp_path):
    words = [AWKWARD, "\nSTOKER\n", "-n"]
    text = dry_run("run", "--env", "A=$HOME", "--", "printf", "%s|", *words, cwd=tmp_path)
    assert paste(text) == "|".join([*words, "status 0\n"])


@pytest.mark.parametrize("recipe", catalog.names())
def test_every_recipe_with_no_gpu_or_engine(tmp_path, recipe):
    nowhere = {"DOCKER_HOST": f"unix://{tmp_path}/absent.sock"}
    text = dry_run("build", "--recipe", recipe, "--runtime", "docker", cwd=tmp_path, env=nowhere)
    assert f"# recipe: {recipe} (" in text
    assert "# image: " in text
    assert "docker run " in text
    assert "{{" not in text
    subprocess.run(["sh", "-n"], input=text, text=True, check=True)
    for body in text.split("<<'STOKER'")[1:]:
        script = body.partition("\n")[2].partition("\nSTOKER\n")[0]
        subprocess.run(["sh", "-n"], input=script, text=True, check=True)


def test_free_gpus_become_a_list(tmp_path):
    cards = [nvml.Gpu(memory_used=70 << 30, utilisation=99), nvml.Gpu()]
    env = nvml.environment(tmp_path, cards, driver="535.54.03", cuda="12.2")
    text = dry_run("build", "--recipe", "paddle", "--gpus", "free", cwd=tmp_path, env=env)
    assert "--gpus device=1 " in text
    assert "paddlepaddle/paddle:cuda126-dev" in text


@pytest.mark.parametrize("runtime", ["local", "docker"])
def test_credentials_are_masked(tmp_path, user_recipe, runtime):
    user_recipe(
        "mine", 'image = "a:1"\noptions.api_token = ""\nsteps.build = "get {{api_token}}"\n'
    )
    text = dry_run(
        *("build", "--recipe", "mine", "--runtime", runtime),
        *("--set", "api_token=open'sesame", "--env", "MY_PASSWORD=swordfish 2"),
        *("--pip-index", "https://me:hunter22@mirror.example.com/simple"),
        cwd=tmp_path,
        env={"https_proxy": "http://me:letmein@proxy.example.com:1", "PIP_CONFIG_FILE": os.devnull},
    )
    assert not [word for word in ("sesame", "swordfish", "hunter22", "letmein") if word in text]
    assert "mirror.example.com" in text
    assert text.startswith("# Put a credential back")


def test_the_current_folder_is_no_credential(tmp_path):
    env = {"PWD": str(tmp_path)}
    done = stoker("build", "--dry-run", "--recipe", "make", cwd=tmp_path, env=env, expect=0)
    assert "***" not in done.stdout


def test_flags_choose_the_smoke_tests_device_and_ranks(tmp_path):
    flags = ("build", "--dry-run", "--device", "cpu", "--ranks", "3", "--recipe")
    shown = stoker(*flags, "paddle", cwd=tmp_path, expect=0).stdout
    assert "# device: cpu (you chose it; --device changes it)" in shown
    assert "3 ranks" in shown
    assert "NCCL runs only on GPUs" in stoker(*flags, "nccl", cwd=tmp_path, expect=2).stderr

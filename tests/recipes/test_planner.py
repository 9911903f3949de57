"""The choices that a plan makes."""

import pytest

from tests.recipes.trees import checkout, plan_for, script
from tui.base.errors import UsageError
from tui.config.settings import Mount, Settings, SmokeSettings
from tui.recipes import catalog
from tui.recipes.hardware import image_cuda
from tui.recipes.planner import make_smoke_plan
from tui.telemetry import gpus


@pytest.mark.parametrize(
    ("recipe", "capability", "driver", "cuda"),
    [
        ("paddle", (8, 0), "13.0", "12.6"),
        ("paddle", (9, 0), "12.2", "12.6"),
        ("paddle", (11, 0), "13.0", "13.0"),
        ("nccl", (10, 3), "13.0", "12.9"),
        ("paddle", (12, 0), "13.0", "12.9"),
        ("paddle", (7, 0), "11.4", "11.8"),
        ("pytorch", (9, 0), "12.4", "12.4"),
        ("pytorch", (12, 1), "13.0", "12.9"),
        ("flash-attention", (8, 0), "12.2", "12.1"),
        ("deeprec", (7, 0), "11.2", "11.2"),
        ("deeprec", (8, 6), "11.0", "11.2"),
    ],
)
def test_the_driver_and_gpus_select_the_image(tmp_path, machine, recipe, capability, driver, cuda):
    machine(capability, cuda=driver)
    plan = plan_for(tmp_path, recipe, runtime="docker")
    assert plan.image_cuda == cuda
    assert driver in next(choice.reason for choice in plan.choices if choice.name == "image")


def pytorch_checkout(folder, release, oldest_cuda):
    (folder / "cmake/public").mkdir(parents=True)
    (folder / "version.txt").write_text(f"{release}.0a0\n")
    message = f'message(FATAL_ERROR "PyTorch requires CUDA {oldest_cuda} or above.")'
    (folder / "cmake/public/cuda.cmake").write_text(f"  {message}\n")
    return folder


@pytest.mark.parametrize(
    ("release", "oldest", "capability", "driver", "cuda"),
    [
        ("2.14", "12.6", (8, 0), "12.4", "12.6"),
        ("2.14", "12.6", (8, 0), "12.0", "12.6"),
        ("2.14", "12.6", (8, 0), "12.8", "12.8"),
        ("2.14", "12.6", (9, 0), "13.1", "13.0"),
        ("2.14", "12.6", (7, 0), "13.0", "12.8"),
        ("2.14", "12.6", (10, 3), "12.9", "12.9"),
        ("2.14", "12.6", (8, 0), "11.8", "12.6"),
        ("2.8", "11.0", (9, 0), "13.0", "12.8"),
        ("2.4", "11.0", (8, 0), "13.0", "12.4"),
        ("2.1", "11.0", (8, 0), "11.8", "11.8"),
        ("2.4", "11.0", (12, 0), "13.0", "12.8"),
    ],
)
def test_pytorchs_release_limits_the_image(
    tmp_path, machine, release, oldest, capability, driver, cuda
):
    machine(capability, cuda=driver)
    assert plan_for(pytorch_checkout(tmp_path, release, oldest), "pytorch").image_cuda == cuda


def test_a_checkout_that_no_image_suits_is_refused(tmp_path):
    with pytest.raises(UsageError, match=r"needs CUDA 14\.1"):
        plan_for(pytorch_checkout(tmp_path, "2.30", "14.1"), "pytorch")


def test_named_architectures_select_the_image_where_there_is_no_gpu(tmp_path):
    tree = pytorch_checkout(tmp_path, "2.14", "12.6")
    assert plan_for(tree, "pytorch", {"TORCH_CUDA_ARCH_LIST": "7.0"}).image_cuda == "12.8"


@pytest.mark.parametrize(
    ("recipe", "capability", "image", "option", "value"),
    [
        ("deeprec", (8, 9), None, "TF_CUDA_COMPUTE_CAPABILITIES", "8.6"),
        ("pytorch", (10, 3), "nvidia/cuda:12.8.1-devel", "TORCH_CUDA_ARCH_LIST", "10.0"),
    ],
)
def test_a_toolkit_is_given_the_nearest_architecture_that_it_knows(
    tmp_path, machine, recipe, capability, image, option, value
):
    machine(capability, cuda="12.9")
    plan = plan_for(tmp_path, recipe, image=image)
    assert (plan.options[option], plan.architectures) == (value, (value,))


def test_pytorch_gets_a_lapack(tmp_path):
    plan = plan_for(tmp_path, "pytorch")
    assert "mkl-static" in script(plan, "setup")
    assert 'CMAKE_PREFIX_PATH="$STOKER_TREE_CACHE/venv' in script(plan, "build")
    assert "libopenblas-dev" in script(plan_for(tmp_path, "pytorch", {"blas": "system"}), "setup")


def test_a_prebuilt_paddle_gets_its_own_copies_of_nvidias_packages(tmp_path):
    def inherits(recipe):
        settings = Settings(source=str(tmp_path), recipe=recipe, smoke=SmokeSettings(package="a"))
        return "inherited.pth" in script(make_smoke_plan(settings), "install")

    assert (inherits("paddle"), inherits("flash-attention")) == (False, True)


@pytest.mark.parametrize(
    ("image", "cuda"),
    [
        ("nvidia/cuda:12.4.1-devel-ubuntu22.04", "12.4"),
        ("paddlepaddle/paddle:3.0.0b2-gpu-cuda12.3-cudnn9.0-trt8.6", "12.3"),
        ("paddlepaddle/paddle:cuda129-dev", "12.9"),
        ("pai-dlc/tensorflow-developer:1.15deeprec2106-gpu-py36-cu110-ubuntu18.04", "11.0"),
        ("nvcr.io/nvidia/pytorch:24.01-py3", None),
        ("ubuntu:22.04", None),
    ],
)
def test_the_cuda_in_an_images_name(image, cuda):
    assert image_cuda(image) == cuda


def test_paddle_2_gets_its_own_images_through_a_mirror(tmp_path, machine):
    machine((8, 0), cuda="12.2")
    tree = checkout(tmp_path, "paddle")
    (tree / "paddle/phi/api/yaml").mkdir(parents=True)
    (tree / "paddle/phi/api/yaml/ops.yaml").touch()
    plan = plan_for(tree, options={"registry": "mirror.example.com/"})
    assert plan.image.startswith("mirror.example.com/paddlepaddle/paddle:latest-dev-cuda12.0-")


def test_tensorflow_follows_its_checkout(tmp_path):
    (tmp_path / ".bazelversion").write_text("6.5.0\r\n# a note\n")
    old = script(plan_for(tmp_path, "tensorflow"), "build")
    assert "--local_cpu_resources" in old
    assert "USE_PYWRAP_RULES" not in old
    (tmp_path / ".bazelversion").write_text("7.4.1\n")
    (tmp_path / ".bazelrc").write_text("common:cuda_nvcc --config=cuda\n")
    new = script(plan_for(tmp_path, "tensorflow"), "build")
    assert "--config=cuda --config=cuda_nvcc --config=cuda_wheel" in new


@pytest.mark.parametrize(
    ("asked", "built"), [(None, "80 90"), ("free", "80 90"), ("1", "90"), ("GPU-0,2", "80")]
)
def test_only_listed_gpus_select_architectures(tmp_path, machine, asked, built):
    machine((8, 0), (9, 0), (8, 0))
    plan = plan_for(tmp_path, "paddle", gpus=asked)
    assert (plan.options["CUDA_ARCH_BIN"], plan.gpus) == (built, asked or "all")


def test_flash_attention_refuses_gpus_that_it_cannot_run_on(tmp_path, machine):
    machine((7, 5))
    with pytest.raises(UsageError, match=r"8\.0 or above"):
        plan_for(tmp_path, "flash-attention")
    assert plan_for(tmp_path, "flash-attention", {"flash_attn_cuda_archs": "8.6"}, gpus="none")


@pytest.mark.parametrize(
    ("recipe", "options"),
    [
        ("python", {}),
        ("demo", {}),
        ("paddle", {"WITH_GPU": "OFF"}),
        ("pytorch", {"USE_CUDA": "no"}),
        ("tensorflow", {"cuda": "off"}),
        ("deeprec", {"TF_NEED_CUDA": "0"}),
    ],
)
def test_a_cpu_build_asks_nothing_of_gpus(tmp_path, monkeypatch, recipe, options):
    monkeypatch.setattr(gpus, "read_gpus", lambda: pytest.fail("NVML was read"))
    plan = plan_for(tmp_path, recipe, options)
    assert (plan.gpus, plan.smoke.device, plan.image_cuda) == ("none", "cpu", None)
    assert not (plan.needs.gpu or plan.needs.cuda)
    assert "config=cuda" not in script(plan, "build")


def test_a_gpu_build_never_falls_back_to_a_cpu_test(tmp_path):
    plan = plan_for(tmp_path, "paddle")
    assert (plan.needs.gpu, plan.needs.nccl, plan.smoke.device) == (True, True, "gpu")
    blind = plan_for(tmp_path, "paddle", gpus="none")
    assert (blind.needs.gpu, blind.needs.cuda, blind.smoke.device) == (False, True, "gpu")
    asked = plan_for(tmp_path, "paddle", smoke=SmokeSettings(device="cpu", ranks=4))
    assert (asked.smoke.device, asked.smoke.ranks) == ("cpu", 4)


@pytest.mark.parametrize(
    ("given", "image"),
    [({"image": "a:1"}, "a:1"), ({"container": "c"}, None), ({"dockerfile": "/D"}, None)],
)
def test_what_implies_docker(tmp_path, given, image):
    plan = plan_for(tmp_path, "make", **given)
    assert (plan.runtime, plan.image) == ("docker", image)


@pytest.mark.parametrize("recipe", catalog.names())
def test_root_is_for_containers_alone(tmp_path, recipe):
    local = plan_for(tmp_path, recipe, runtime="local")
    assert local.image is None
    assert not any(step.as_root or "apt-get" in step.argv[-1] for step in local.steps)
    contained = plan_for(tmp_path, recipe, runtime="docker")
    assert all(step.stage == "setup" for step in contained.steps if step.as_root)
    assert all(step.governed == (step.stage == "build") for step in contained.steps)


@pytest.mark.parametrize(
    ("recipe", "settings", "words"),
    [
        (None, {}, "No recipe fits"),
        ("pytroch", {}, "Did you mean `pytorch`?"),
        ("flash–attention", {}, "en dash"),
        ("paddle", {"runtime": "lxd"}, "Give --image"),
    ],
)
def test_refusals(tmp_path, recipe, settings, words):
    with pytest.raises(UsageError) as refusal:
        plan_for(tmp_path, recipe, **settings)
    assert words in str(refusal.value)


def test_a_formatters_pyproject_does_not_make_a_python_project(tmp_path):
    tree = checkout(tmp_path, "cmake")
    (tree / "pyproject.toml").write_text("[tool.black]\n")
    assert plan_for(tree).recipe == "cmake"


def test_a_result_is_not_left_where_it_would_be_lost(tmp_path):
    options = {"prefix": "/data/nccl"}
    with pytest.raises(UsageError, match="--mount /data/nccl:/data/nccl"):
        plan_for(tmp_path, "nccl", options, runtime="docker")
    assert plan_for(tmp_path, "nccl", options, runtime="docker", mounts=(Mount("/d", "/data"),))


def test_planning_runs_and_writes_nothing(tmp_path, monkeypatch):
    tree = checkout(tmp_path, "bazel", "deeprec")
    before = sorted(tree.rglob("*"))
    monkeypatch.setattr("subprocess.Popen", lambda *a, **k: pytest.fail(f"ran {a}"))
    for recipe in (None, *catalog.names()):
        plan_for(tree, recipe, runtime="local")
    assert sorted(tree.rglob("*")) == before


def test_a_smoke_plan_leaves_an_existing_python_alone(tmp_path):
    smoke = SmokeSettings(python="/env/bin/python", device="cpu", ranks=2)
    plan = make_smoke_plan(Settings(source=str(tmp_path), recipe="paddle", smoke=smoke))
    assert (plan.runtime, plan.gpus, plan.steps, plan.builds) == ("local", "none", (), False)
    assert (plan.smoke.framework, plan.smoke.python) == ("paddle", "/env/bin/python")

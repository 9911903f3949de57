"""Recipe files: their short forms, `extends`, and mistakes."""

import pytest

from tests.recipes.trees import plan_for, run_steps, script
from tests.rig.cli import stoker
from tui.base.errors import UsageError
from tui.recipes import catalog

MINIMAL = '[steps]\nbuild = "echo built"\n'


def test_two_lines_are_a_recipe(tmp_path, user_recipe):
    user_recipe("mine", MINIMAL)
    plan = plan_for(tmp_path, "MINE")
    assert (plan.runtime, plan.gpus, plan.stages) == ("local", "none", ("check", "launch", "build"))
    assert plan.steps[0].governed
    assert run_steps(plan, tmp_path, "build").stdout == "built\n"


def test_a_wheel_brings_an_install_and_an_import(tmp_path, user_recipe):
    user_recipe("mine", f'wheel = "dist/*.whl"\n{MINIMAL}')
    plan = plan_for(tmp_path, "mine")
    assert plan.stages == ("check", "launch", "build", "install", "smoke")
    assert (plan.smoke.framework, plan.smoke.device) == ("import", "cpu")


def test_bom_crlf_and_letter_case(tmp_path, user_recipe):
    text = '\ufeffExtends = "Make"\n[Steps.Try-It]\nStage = "Configure"\nRun = """:\necho ok"""\n'
    user_recipe("mine", text.replace("\n", "\r\n"))
    plan = plan_for(tmp_path, "mine")
    assert [step.stage for step in plan.steps] == ["configure", "build"]
    assert run_steps(plan, tmp_path, "configure").stdout == "ok\n"


def test_a_file_extends_its_neighbour(tmp_path):
    (tmp_path / "recipes").mkdir()
    (tmp_path / "recipes/base.toml").write_text(f'[options]\nwho = "base"\n{MINIMAL}')
    (tmp_path / "recipes/top.toml").write_text(
        'extends = "base.toml"\noptions.WHO = "top"\nsteps.build = "echo {{who}}"\n'
    )
    dry_run = stoker("build", "--recipe", "recipes/top.toml", "--dry-run", cwd=tmp_path, expect=0)
    assert "\necho top\n" in dry_run.stdout


def test_extending_merges_steps_options_and_requirements(tmp_path, user_recipe):
    user_recipe(
        "team",
        'extends = "paddle"\nrequirements = "pybind11"\n'
        '[options]\npy_version = "3.12"\nwith_tensorrt = true\n'
        '[steps.patch]\nstage = "setup"\nrun = "git apply team.patch"\n'
        '[steps.build.env]\nTEAM = "1"\n',
    )
    plan = plan_for(tmp_path, "team")
    assert "-DPY_VERSION=3.12" in script(plan, "configure")
    assert "-DWITH_TENSORRT=ON" in script(plan, "configure")
    assert plan.needs.python == "python3.12"
    assert "-r python/requirements.txt pybind11" in script(plan, "setup")
    assert script(plan, "setup").endswith("git apply team.patch")
    assert "export TEAM=1" in script(plan, "build")
    assert 'make -j"$STOKER_JOBS"' in script(plan, "build")


def test_an_extension_outranks_its_parents_variants(tmp_path, user_recipe, machine):
    machine((9, 0), cuda="12.8")
    (tmp_path / "build").mkdir()
    (tmp_path / "build/build.ninja").touch()
    user_recipe(
        "team",
        'extends = "paddle"\nimage = "team:1"\nneeds.disk_gib = 1\n'
        'options = { generator = "make", series = "2", CUDA_ARCH_BIN = "80" }\n',
    )
    plan = plan_for(tmp_path, "team")
    assert (plan.image, plan.options["generator"]) == ("team:1", "make")
    assert plan.needs.disk_bytes == 1 << 30
    assert "-DCUDA_ARCH_NAME=Manual -DCUDA_ARCH_BIN=80" in script(plan, "configure")


def test_a_recipe_may_extend_the_built_in_that_it_hides(tmp_path, user_recipe):
    (tmp_path / "Makefile").touch()
    user_recipe("make", 'extends = "make"\nimage = "mine:1"\n')
    plan = plan_for(tmp_path)
    assert (plan.recipe, plan.runtime, plan.image) == ("make", "docker", "mine:1")


def test_a_users_recipe_is_detected_only_by_its_own_files(tmp_path, user_recipe):
    (tmp_path / "Makefile").touch()
    user_recipe("faster", 'extends = "make"\n')
    user_recipe("kernels", f'detect = "*.cu"\n{MINIMAL}')
    assert catalog.detect(tmp_path).recipe.name == "make"
    (tmp_path / "a.cu").touch()
    assert catalog.detect(tmp_path).recipe.name == "kernels"


def test_an_empty_run_takes_a_step_out(tmp_path, user_recipe):
    user_recipe("mine", 'extends = "cmake"\nsteps.configure = ""\n')
    assert [step.stage for step in plan_for(tmp_path, "mine").steps] == ["build"]


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        ('\nweel = "x"\n' + MINIMAL, 2, "Did you mean `wheel`?"),
        ('\nextends = "padle"\n', 2, "Did you mean `paddle`?"),
        ('extends = "./mine.toml"\n', 1, "circle"),
        ('\n\nextends = "./absent.toml"\n', 3, "absent.toml"),
        ('description = "nothing"\n', 1, "no steps"),
        ('[steps]\nbuild = "true"\ncompile = "make"\n', 3, "has no `stage`"),
        ('extends = "make"\n[steps.biuld]\ntitle = "x"\n', 2, "Did you mean `build`?"),
        (
            '[options]\ntarget = "a"\n[steps]\nbuild = "make {{targt}}"\n',
            4,
            "Did you mean `target`",
        ),
        ("[options]\nversion = 3.10\n" + MINIMAL, 2, "Put the value in quotes"),
        ("[steps]\nbuild = “make”\n", 2, "curly quote"),
        ("[steps]\nbuild = 'make –j4'\n", 2, "en dash"),
        ('[env]\n"A B" = "1"\n' + MINIMAL, 2, "variable's name"),
        (MINIMAL + '[[variants]]\nwhen = { gpu = "1" }\n', 3, "`gpu` is not among"),
        ('options.a = { from_file = "f", pattern = "(" }\n' + MINIMAL, 1, "regular expression"),
        ('options.a = { default = "x", choices = ["y"] }\n' + MINIMAL, 1, "Choose from: y"),
        ('options.a = { default = "\'x", kind = "arguments" }\n' + MINIMAL, 1, "quotation"),
    ],
)
def test_mistakes_name_their_line(tmp_path, user_recipe, text, line, words):
    path = user_recipe("mine", text)
    with pytest.raises(UsageError) as refusal:
        plan_for(tmp_path, "mine")
    assert refusal.value.cause.startswith(f"{path}:{line}: ")
    assert words in str(refusal.value)


def test_a_default_that_depends_on_itself(tmp_path, user_recipe):
    user_recipe("mine", 'options = { a = "{{b}}", b = "{{a}}" }\n' + MINIMAL)
    with pytest.raises(UsageError, match="depends on itself"):
        plan_for(tmp_path, "mine")


@pytest.mark.parametrize(
    "run",
    [
        'echo "{{a}}"',
        "echo '{{a}}'",
        "echo `echo {{a}}`",
        "echo $(( {{a}} ))",
        "echo ${X:-{{a}}}",
        "echo \\{{a}}",
        "cat <<END\n{{a}}\nEND",
        '# it\'s a comment\necho "{{a}}"',
    ],
)
def test_a_value_cannot_stand_where_quoting_would_not_hold(tmp_path, user_recipe, run):
    user_recipe("mine", f"options.a = ''\nsteps.build = '''\n{run}\n'''\n")
    with pytest.raises(UsageError, match="inside quotes"):
        plan_for(tmp_path, "mine")


def test_defaults_that_multiply_are_refused(tmp_path, user_recipe):
    chain = "".join(f'o{n + 1} = "{("{{o" + str(n) + "}}") * 9}"\n' for n in range(40))
    user_recipe("mine", f'{MINIMAL}[options]\no0 = "x"\n{chain}')
    with pytest.raises(UsageError, match="over the limit"):
        plan_for(tmp_path, "mine")


def test_the_catalog_describes_every_built_in_recipe():
    recipes = catalog.list_recipes()
    assert {"paddle", "pytorch", "tensorflow", "nccl", "demo"} <= {r.name for r in recipes}
    for recipe in recipes:
        assert recipe.description
        assert all(option.help for option in recipe.content.options.values()), recipe.name

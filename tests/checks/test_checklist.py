"""Which checks run when, and what becomes of one that hangs or crashes."""

import subprocess
import sys
import threading
from pathlib import Path

import psutil
import pytest
from msgspec.structs import replace

from tests.checks.helpers import checked, launched, plan_for, put_first, write
from tests.rig import ROOT, require_tool, wait_for
from tui.base import paths
from tui.base.errors import UsageError
from tui.checks import machine
from tui.checks.checklist import known_ids, run_checks, validate_skips
from tui.checks.definition import CheckGroup, HostFact, RuntimeFact
from tui.checks.judgement import passed
from tui.config.settings import Mount, Settings
from tui.cuda.tables import load_tables
from tui.recipes.planner import make_plan
from tui.runtimes.local import LocalRuntime


@pytest.fixture
def extra(monkeypatch):
    """Takes the place of the machine's checks."""
    group = CheckGroup("Extra")
    monkeypatch.setattr(machine, "CHECKS", group)
    return group


def test_checks_run_at_the_same_time(extra, checkout):
    barrier = threading.Barrier(2)
    for name in ("one", "two"):
        extra.add(name, name, HostFact(lambda _: barrier.wait(60), 90), why="")(
            lambda *_: passed("ok")
        )
    rows = checked(plan_for(checkout))
    assert (rows["one"].status, rows["two"].status) == ("pass", "pass")


def test_a_hang_or_a_crash_is_a_row_and_the_others_are_told_first(extra, checkout):
    never, told = threading.Event(), []
    extra.add("hangs", "", HostFact(lambda _: never.wait(), 0.2), why="")(lambda *_: passed("ok"))
    extra.add("waits", "", HostFact(lambda _: wait_for(lambda: told, "a row"), 90), why="")(
        lambda *_: passed("ok")
    )
    extra.add("probe", "", HostFact(lambda _: 1 / 0), why="")(lambda *_: passed("ok"))
    extra.add("script", "", RuntimeFact("machine.disk", dict), why="")(lambda *_: passed("ok"))
    extra.add("verdict", "", why="")(lambda _: {}["key"])

    rows = checked(plan_for(checkout), on_row=told.append)
    never.set()

    assert {rows[name].status for name in ("hangs", "probe", "script", "verdict")} == {"warn"}
    assert "no answer in 0.2 s" in rows["hangs"].detail
    assert "ZeroDivisionError" in rows["probe"].detail
    assert "TypeError" in rows["script"].detail
    assert "KeyError" in rows["verdict"].detail
    assert rows["waits"].status == "pass"
    assert sorted(row.id for row in told) == sorted(rows)


def test_a_tool_that_hangs_costs_one_row_and_is_ended(checkout, tmp_path, monkeypatch):
    hangs = f"#!/bin/sh\necho $$ > {tmp_path}/pid\nexec sleep 300\n"
    put_first(monkeypatch, write(tmp_path / "bin", {"cmake": hangs}))
    rows = checked(plan_for(checkout, tools={"cmake": "", "git": ""}))
    assert (rows["tool-cmake"].status, rows["tool-git"].status) == ("warn", "pass")
    assert "no answer" in rows["tool-cmake"].detail
    pid = int((tmp_path / "pid").read_text())

    def ended():
        try:
            return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    wait_for(ended, "the end of the hung tool")


def test_only_what_is_needed_can_fail(checkout, tmp_path, monkeypatch):
    put_first(monkeypatch, write(tmp_path / "bin", {"cmake": "#!/bin/sh\nexit 1\n"}))
    assert "tool-cmake" not in checked(plan_for(checkout))
    survey = checked(plan_for(checkout), survey=True)
    assert survey["tool-cmake"].status == "warn"
    assert "fail" not in {row.status for row in survey.values()}
    assert checked(plan_for(checkout, tools={"cmake": ""}))["tool-cmake"].status == "fail"


def test_this_machines_lack_of_a_driver_does_not_fail_a_cluster_run(checkout):
    of_cluster = tuple(name for name in known_ids() if name.startswith("kubernetes"))
    settings = Settings(source=str(checkout), skip_checks=of_cluster)
    plan = plan_for(checkout, "kubernetes", "all", "cuda:12.4.1", gpu=True, cuda=True, nccl=True)
    rows = checked(replace(plan, image_cuda="12.4"), settings=settings, survey=True)
    assert {row.status for row in rows.values() if row.group in ("Driver", "CUDA")} == {"skip"}
    assert "inside the pod" in rows["driver-libcuda"].detail


def test_a_skipped_check_is_not_run(checkout):
    plan = plan_for(checkout, tools={"no-such-tool": ""})
    settings = Settings(source=plan.source, skip_checks=("Tool_No-Such-Tool",))
    assert checked(plan)["tool-no-such-tool"].status == "fail"
    assert checked(plan, settings=settings)["tool-no-such-tool"].status == "skip"
    later = checked(plan, "launched", launched(plan), settings)
    assert later["tool-no-such-tool"].status == "skip"


def test_an_unknown_id_gets_the_nearest(checkout):
    validate_skips(["CUDA-gcc", "tool-of-some-recipe"])
    with pytest.raises(UsageError, match="Did you mean `cuda-driver`"):
        validate_skips(["cuda-drvier"])
    with pytest.raises(UsageError, match="Did you mean `tool-cmake`"):
        validate_skips(["tool-cmak"], plan_for(checkout))


def test_what_setup_provides_is_judged_after_it(checkout):
    needs = {"tools": {"late": ">=2"}, "python_modules": {"late_module": ""}}
    plan = plan_for(checkout, **needs, from_setup=("late", "late_module"))
    runtime, ids = launched(plan), ("tool-late", "module-late_module")

    assert all("after the setup stage" in checked(plan)[name].detail for name in ids)
    assert not set(ids) & set(checked(plan, "launched", runtime))
    assert {row.status for row in checked(plan, "prepared", runtime).values()} == {"fail"}

    venv = paths.run_path("run") / "work/venv"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    (site,) = venv.glob("lib/*/site-packages")
    write(venv, {"bin/late": "#!/bin/sh\necho late 2.1\n", site / "late_module.py": ""})
    rows = checked(plan, "prepared", runtime)
    assert {name: row.status for name, row in rows.items()} == dict.fromkeys(ids, "pass")


def test_the_recipes_own_environment_is_the_one_checked(checkout):
    preamble = 'export PATH="$STOKER_CACHE/tree/bin:$PATH"'
    plan = plan_for(checkout, tools={"late": ""}, from_setup=("late",), preamble=preamble)
    runtime = launched(plan)
    write(Path(runtime.placement.cache), {"tree/bin/late": "#!/bin/sh\n"})
    assert checked(plan, "prepared", runtime)["tool-late"].status == "pass"


def test_bazels_room_is_measured_in_the_cache(checkout):
    paths.cache_home().mkdir(parents=True)
    for tool, folder in (("bazel", paths.cache_home()), ("make", checkout)):
        row = checked(plan_for(checkout, tools={tool: ""}, disk_bytes=1 << 60))["disk-build"]
        assert row.status == "fail"
        assert f"free at {folder} " in row.detail


@pytest.mark.parametrize(
    ("recipe", "option"), [("paddle", "build_dir"), ("tensorflow", "output_base")]
)
def test_a_build_folder_elsewhere_is_measured_where_it_is(checkout, tmp_path, recipe, option):
    (scratch := tmp_path / "scratch").mkdir()

    def detail(folder, **where):
        settings = Settings(source=str(checkout), recipe=recipe, options={option: folder}, **where)
        plan = make_plan(settings)
        others = tuple(name for name in known_ids(plan) if name != "disk-build")
        return checked(plan, settings=replace(settings, skip_checks=others))["disk-build"].detail

    mounts = (Mount(str(scratch), "/fast"),)
    assert f"free at {scratch} " in detail(f"{scratch}/tree", runtime="local")
    assert f"free at {scratch} " in detail("/fast/tree", image="a:1", mounts=mounts)
    assert "inside the container" in detail("/fast/tree", image="a:1")


def test_the_probes_run_on_python_3_6_with_a_chinese_path(tmp_path, monkeypatch):
    source = write(tmp_path / "源 码", {"configure": "#!/bin/sh\n"})
    write(source, {"工具/cmake": "#!/bin/sh\necho 3.30\n"})
    old = str(require_tool("py36/bin/python"))
    plan = plan_for(source, "lxd", python=old, tools={"cmake": ">=3.30"})
    settings = Settings(source=plan.source, env={"PATH": "工具:/usr/bin:/bin"})
    runtime = LocalRuntime(settings, plan, "run", replace(launched(plan).placement, python=old))
    monkeypatch.setenv("LC_ALL", "C")

    rows = checked(plan, "launched", runtime, settings, survey=True)

    assert rows["tool-cmake"].detail == f"cmake 3.30 at {source}/工具/cmake (needs >=3.30)"
    assert rows["python"].detail.startswith("Python 3.6")
    assert [row for row in rows.values() if "Could not be judged" in row.detail] == []


def test_a_plain_command_is_checked_lightly(checkout):
    script = f"""
import sys
from tui.checks.checklist import run_checks
from tui.config.settings import Settings
from tui.model.plan import Plan
source = {str(checkout)!r}
rows = run_checks(Settings(source=source), Plan(recipe="command", source=source), "host")
print(*{{row.group for row in rows}}, *{{"docker", "pynvml", "requests"}} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", script], cwd=ROOT) == b"Machine\n"
    plan = replace(plan_for(checkout), recipe="command")
    for phase in ("launched", "prepared"):
        assert run_checks(Settings(source=plan.source), plan, phase, launched(plan)) == []


def test_a_users_table_adds_to_the_built_in_one():
    row = '[cuda]\n"14.0" = { driver = "650.1", gcc = 16, capabilities = ["8.0", "13.0"] }\n'
    write(paths.config_home(), {"checks/new.toml": row})
    assert load_tables().cuda["14.0"].gcc == 16
    assert load_tables().cuda["12.4"].driver == "550.54.14"
    write(paths.config_home(), {"checks/new.toml": row.replace("650.1", "newest")})
    with pytest.raises(UsageError, match=r"new\.toml:\d+: .*driver"):
        load_tables()

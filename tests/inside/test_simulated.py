"""Holds the policy's speed on recordings. The simulator is deterministic, and times nothing."""

import importlib

import pytest

from tests.rig import ROOT
from tui.recipes.shipped_targets import FOLDER

# For each case, the most time that a first and a second build may take, as multiples of the floor
# that no schedule can beat. They are about 4% above what the policy takes.
MOST_OVER_FLOOR = {
    "nccl:32:6": (1.54, 1.31),
    "nccl:16:2": (1.85, 1.72),
    "flash-attn:16:32": (1.85, 1.47),
    "paddle-third-party:16:2": (1.49, 1.41),
    "lightgbm:32:3": (1.70, 1.26),
    "rocksdb:8:4": (1.22, 1.09),
    "mixed:32:6": (1.18, 1.16),
    "roomy": (1.38, 1.21),
    "tight": (1.67, 1.49),
}


@pytest.fixture
def bench(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "scripts/bench")
    return importlib.import_module


@pytest.mark.heavy
@pytest.mark.parametrize("case", MOST_OVER_FLOOR)
def test_builds_stay_near_the_floor_with_no_job_lost(bench, case):
    simulator, build = bench("governor_simulator"), bench("governor_builds").case_of(case)
    first = simulator.governed(build)
    second = simulator.governed(build, first.history)
    for outcome, most in zip((first, second), MOST_OVER_FLOOR[case], strict=True):
        assert (outcome.repeats, outcome.oom_kills) == (0, 0)
        assert 1 <= outcome.seconds / build.floor_s <= most


@pytest.mark.heavy
@pytest.mark.parametrize("case", ["flash-attn:16:8", "mixed:32:3"])
def test_with_history_no_job_is_lost_though_the_largest_take_most_of_the_memory(bench, case):
    simulator, builds = bench("governor_simulator"), bench("governor_builds")
    history = simulator.governed(builds.case_of(case)).history
    for seed in range(3):
        outcome = simulator.governed(builds.varied(builds.case_of(case), seed), history)
        assert (outcome.repeats, outcome.oom_kills) == (0, 0)


def test_a_build_on_busy_cpus_loses_no_job_though_it_falls_behind_its_history(bench):
    simulator, build = bench("governor_simulator"), bench("governor_builds").case_of("nccl:16:2")
    kernels = build._replace(tasks=[t for t in build.tasks if "all_reduce" in t.name][:16])
    history = simulator.governed(kernels).history
    outcome = simulator.governed(kernels._replace(cpu_share=0.25), history)
    assert (outcome.repeats, outcome.oom_kills) == (0, 0)


@pytest.mark.heavy
def test_three_builds_end_each_others_jobs_only_if_they_cannot_see_each_other(bench):
    simulator = bench("governor_simulator")
    build = bench("governor_builds").case_of("paddle-third-party:16:4")
    blind = simulator.together([build] * 3, [()] * 3)
    sharing = simulator.together([build] * 3, [()] * 3, ["ann", "ann", "bob"])
    assert sum(outcome.repeats for outcome in blind) > 0
    assert sum(outcome.repeats + outcome.oom_kills for outcome in sharing) == 0
    ends = [outcome.seconds for outcome in sharing]
    assert max(ends) <= 1.15 * 3 * simulator.governed(build).seconds
    assert min(ends) > max(ends) / 2


@pytest.mark.parametrize("recipe", ["nccl", "flash-attention"])
def test_shipped_targets_are_those_of_the_recordings(bench, recipe):
    assert (FOLDER / f"{recipe}.json").read_text() == bench("ship_targets").text_of(recipe)

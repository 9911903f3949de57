"""The policy and its forecasts, without processes."""

import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tui.inside.governor.commands import Command
from tui.inside.governor.curves import Sample
from tui.inside.governor.forecast import predict
from tui.inside.governor.hints import Hints
from tui.inside.governor.job import TrackedJob, kind_and_folder
from tui.inside.governor.ledger import Ledger
from tui.inside.governor.policy import Demand, PolicyInput, decide
from tui.inside.governor.records import Records
from tui.inside.governor.recovery import MOST_REPEATS, Loss, Recovery
from tui.inside.governor.scheduler import Scheduler

MIB, GIB = 1 << 20, 1 << 30
MOMENTS_S = (0.5, 1.5, 2.5)
seeded = settings(derandomize=True, deadline=None, max_examples=200, database=None)
sizes = st.integers(0, 1000)
demands = st.builds(
    Demand,
    id=st.integers(0, 100),
    memory=sizes,
    expected=st.builds(Sample, st.integers(1, 1000), st.floats(0.01, 9), st.binary(min_size=1)),
    age_s=st.floats(0, 10),
    need=sizes,
    near_need=sizes,
    started=st.booleans(),
    rank=sizes,
    overdue=st.booleans(),
    may_end=st.booleans(),
    is_peer=st.just(False),
)
snapshots = st.builds(
    PolicyInput,
    jobs=st.lists(demands, max_size=12, unique_by=lambda job: job.id),
    limit=st.integers(1, 8),
    room=st.integers(-500, 20000),
    moments_s=st.sampled_from([(), MOMENTS_S]),
    shortfall=st.just(0) | sizes,
    draining=st.booleans(),
    spare_last=st.booleans(),
)


@seeded
@given(snapshots)
def test_any_snapshot_gets_a_sane_decision(snapshot):
    decision = decide(snapshot)
    started = {job.id for job in snapshot.jobs if job.started}
    may_run = started if snapshot.draining else {job.id for job in snapshot.jobs}
    assert len(decision.run) <= snapshot.limit
    assert decision.run <= may_run
    assert not decision.run & {*decision.evict, *decision.standby}
    assert set(decision.standby) <= may_run
    assert not decision.standby or len(decision.run) == snapshot.limit
    assert set(decision.evict) <= {job.id for job in snapshot.jobs if job.may_end}
    assert snapshot.shortfall or (not decision.evict and bool(decision.run) == bool(may_run))
    if snapshot.jobs and snapshot.spare_last:
        assert len(decision.evict) < len(snapshot.jobs)


def demand(id, *future, memory=0, **fields):
    """A job with those sizes in the next three seconds. One size stands for all three."""
    peak = max(future)
    expected = Sample(peak, 3, bytes(round(255 * size / peak) for size in future))
    return Demand(id, memory, expected, **{"need": peak - memory, "rank": id, **fields})


def chosen(jobs, room, limit=8):
    return decide(PolicyInput(jobs, limit, room, MOMENTS_S)).run


def test_jobs_are_admitted_on_their_forecasts_and_pass_only_if_they_delay_no_other():
    ending = demand(0, 500, 0, 0, memory=500, started=True)
    waiting, short, long = demand(1, 500, 900, 0), demand(2, 0, 0, 300), demand(3, 0, 200, 0)
    decision = decide(PolicyInput([ending, waiting, short, long], 6, 500, MOMENTS_S))
    assert (decision.run, decision.first_in_line) == ({0, 2}, 1)
    assert chosen([ending, long], room=500) == {0, 3}
    assert chosen([ending, waiting._replace(overdue=True), short], room=500) == {0}


def test_a_job_starts_in_full_memory_if_it_grows_only_after_others_end():
    ending = demand(0, 820, 0, 0, memory=800, started=True)
    assert chosen([ending, demand(1, 10, 400, 600)], room=200) == {0, 1}
    assert chosen([ending, demand(1, 400, 600, 0)], room=200) == {0}


def test_no_job_takes_the_room_of_one_that_is_held_half_grown():
    leader, light = demand(0, 600, memory=400, started=True), demand(2, 10)
    assert chosen([leader, light], room=580) == {0, 2}
    assert chosen([leader, demand(1, 700, memory=20, started=True), light], room=560) == {0}


def test_no_job_takes_what_the_first_needs_to_finish():
    first = demand(0, 500, 500, 900, memory=500, started=True)
    growing = demand(1, 60, 0, 0, memory=20, started=True, near_need=5)
    assert chosen([first, growing], room=420) == {0, 1}
    assert chosen([first, growing], room=400) == {0}


def test_no_job_takes_what_the_second_needs_once_the_first_has_ended():
    first = demand(0, 110, 0, 0, memory=100, started=True)
    second = demand(1, 0, 0, 0, 900, memory=400, started=True, need=500, near_need=5)
    third = demand(2, 60, 0, 0, memory=20, started=True, near_need=5)
    assert chosen([first, second, third], room=420) == {0, 1, 2}
    assert chosen([first, second, third], room=400) == {0, 1}


def test_a_job_stands_by_for_the_next_free_slot_only_if_it_has_the_memory():
    jobs = [demand(n, 100) for n in range(4)]
    assert decide(PolicyInput(jobs, 2, 1000, MOMENTS_S)) == ({0, 1}, (), None, (2,))
    assert decide(PolicyInput(jobs, 2, 250, MOMENTS_S)) == ({0, 1}, (), None, ())


def test_the_least_work_is_given_up():
    jobs = [
        demand(id, 900, memory=memory, started=True, age_s=age_s)
        for id, (memory, age_s) in enumerate([(500, 600), (300, 90), (300, 5), (1, 0.5), (20, 0)])
    ]
    assert decide(PolicyInput(jobs, limit=4, room=-10, shortfall=200)).evict == (2,)


@pytest.mark.parametrize(("spare_last", "evicted"), [(True, ()), (False, (0,))])
def test_the_last_job_is_evicted_only_where_it_could_harm_the_machine(spare_last, evicted):
    jobs = [demand(0, 900, memory=800, started=True)]
    assert decide(PolicyInput(jobs, 4, -10, shortfall=200, spare_last=spare_last)).evict == evicted


def born(name, now=0.0):
    job = TrackedJob(now)
    job.set_target(name, *kind_and_folder(name))
    return job


def grown(name, mib, seconds, share=1.0):
    """A job that grows evenly, `share` of the way through its life."""
    job = born(name)
    job.started = True
    for step in range(1, round(20 * share) + 1):
        job.observe(mib * MIB * step // 20, seconds * step / 20)
    return job


def peak_mib(records, job, prior_peak=40 * GIB):
    return round(predict(records, job, prior_peak).peak / MIB)


def test_a_forecast_prefers_the_target_then_its_folder_then_its_looks():
    records = Records()
    for n in range(40):
        Ledger(records).finish(grown(f"core/u{n}.cc.o", 900 if n == 25 else 100, 10))
        Ledger(records).finish(grown(f"attn/k{n}.cu.o", 9000, 20))
    assert peak_mib(records, born("core/u25.cc.o")) == 900
    assert peak_mib(records, born("attn/new.cu.o")) == 9000
    assert peak_mib(records, born("core/new.cc.o")) == 100
    assert peak_mib(records, grown("core/new.cc.o", 100, 10, share=0.3)) == 100
    assert peak_mib(records, grown("core/new.cc.o", 900, 10, share=0.8)) == pytest.approx(900, 0.2)


def test_a_job_among_unequal_neighbours_is_expected_to_lie_between_them():
    records = Records()
    for name, mib in (("src/a.o", 100), ("src/c.o", 300)):
        Ledger(records).finish(grown(name, mib, 10))
    assert peak_mib(records, born("src/b.o")) == 200


def test_a_job_that_resembles_none_is_expected_to_keep_growing():
    records = Records()
    Ledger(records).finish(grown("core/small.o", 100, 10))
    found = predict(records, grown("link/lib.so", 9000, 100, share=0.3), GIB)
    assert 4000 * MIB < found.expected.peak < 4600 * MIB


def test_a_job_that_resembles_none_and_has_given_its_memory_back_is_near_its_end():
    job = grown("attn/k.cu.o", 6000, 100)
    assert predict(Records(), job, GIB).expected.duration_s > 150
    job.observe(600 * MIB, 101)
    assert predict(Records(), job, GIB).expected.duration_s < 105


def test_a_job_that_was_seen_to_grow_in_an_instant_runs_again():
    first, sudden = grown("a.o", 200, 10), born("b.o")
    sudden.started = True
    sudden.observe(50 * MIB, 0.026, waited_s=0.0259)
    records = Records()
    records.load_history([("a.o", 220 * MIB, 12, "80ff"), ("b.o", 90 * MIB, 1, "80ff")])
    assert Scheduler(records).decide([first, sudden], 10, 16, 500 * MIB).run == {
        first.id,
        sudden.id,
    }


def test_a_brief_echo_is_no_evidence_of_what_compilers_need():
    for seconds, count in ((0.05, 0), (5, 1)):
        records, echo = Records(), grown("echo Building", 1, seconds)
        echo.is_incidental = True
        Ledger(records).finish(echo)
        assert records.count == count


def test_the_largest_job_is_forecast_again_as_soon_as_it_outgrows_its_sort():
    records, job = Records(), grown("core/init.o", 120, 9)
    Ledger(records).finish(grown("core/small.o", 100, 10))
    scheduler = Scheduler(records)
    scheduler.decide([job], 9, limit=16, room=GIB)
    assert scheduler.forecast(job).expected.peak < 125 * MIB
    job.observe(130 * MIB, 9.5)
    scheduler.decide([job], 9.5, limit=16, room=GIB)
    assert scheduler.forecast(job).expected.peak > 180 * MIB


def test_the_job_that_returns_most_for_its_need_goes_first_unless_the_largest_is_unknown():
    history = [("large.o", 1600 * MIB, 10, "20ff"), ("medium.o", 400 * MIB, 10, "20ff")]
    for known, first in ((history, "medium.o"), (history[1:], "large.o")):
        records, jobs = Records(), [grown("large.o", 500, 4), grown("medium.o", 390, 4)]
        records.load_history(known)
        run = Scheduler(records).decide(jobs, 4, limit=1, room=2 * GIB).run
        assert [job.name for job in jobs if job.id in run] == [first]


def test_a_job_that_can_finish_goes_before_one_that_would_return_more():
    records = Records()
    records.load_history([("large.o", 1600 * MIB, 10, "20ff"), ("medium.o", 900 * MIB, 10, "20ff")])
    large, medium = grown("large.o", 500, 4), grown("medium.o", 100, 4)
    decision = Scheduler(records).decide([large, medium], 4, limit=1, room=1000 * MIB)
    assert decision.run == {medium.id}


def test_time_spent_waiting_for_a_cpu_does_not_stretch_a_curve():
    starved = born("a.o")
    for step in range(1, 21):
        starved.observe(100 * MIB * step // 20, 2.0 * step, waited_s=1.5)
    assert (starved.age_s, starved.sample()) == (40, grown("a.o", 100, 10).sample())


def test_a_running_job_is_evidence_for_its_folder_only_while_it_runs():
    records, elder = Records(), grown("attn/a.cu.o", 2000, 10, share=0.8)
    scheduler = Scheduler(records)
    scheduler.decide([elder], 8, limit=4, room=10 * GIB)
    assert peak_mib(records, born("attn/b.cu.o")) == 1600
    scheduler.decide([], 9, limit=4, room=10 * GIB)
    assert peak_mib(records, born("attn/b.cu.o")) < 1


def test_earlier_records_are_found_in_another_build_folder_and_corrected():
    records = Records()
    records.load_history((f"build/py311/src/k{n}.o", 1000 * MIB, 10, "80ff") for n in range(20))
    assert records.own("out/py312/src/k19.o")[:2] == (1000 * MIB, 10)
    assert records.own("out/py312/other/k19.o") is None
    for n in range(9):
        Ledger(records).finish(grown(f"out/py312/src/k{n}.o", 2000, 30))
    assert records.own("out/py312/src/k19.o")[:2] == pytest.approx((1900 * MIB, 28))


def first_to_start(folder, *commands):
    jobs, hints = [], Hints()
    for words in map(str.split, commands):
        jobs.append(born(words[-1]))
        hints.read(jobs[-1], Command(words), str(folder), str(folder))
    (chosen_id,) = Scheduler(Records()).decide(jobs, 0, limit=1).run
    return next(job.name for job in jobs if job.id == chosen_id)


def test_long_jobs_start_first_by_source_size_flags_and_the_ninja_log(tmp_path):
    for name, size in (("small.cu", 1000), ("large.cu", 3000)):
        (tmp_path / name).write_text(" " * size)
    small, large = "nvcc -c small.cu -o small.o", "nvcc -c large.cu -o large.o"
    assert first_to_start(tmp_path, small, large) == "large.o"
    for_two = "nvcc -gencode arch=compute_80 -gencode arch=compute_90 -c small.cu -o two.o"
    assert first_to_start(tmp_path, large, for_two) == "two.o"
    log = "# ninja log v5\n0\t90000\t1\tsmall.o\tab\n0\t2000\t1\tlarge.o\tcd\n0\tcut"
    (tmp_path / ".ninja_log").write_text(log)
    assert first_to_start(tmp_path, large, small) == "small.o"


@settings(seeded, max_examples=15)
@given(st.integers(300, 990), st.integers(5, 60), st.integers(2, 30))
def test_an_endless_stream_of_light_jobs_starves_no_heavy_one(heavy_mib, light_mib, limit):
    records = Records()
    scheduler, ledger = Scheduler(records), Ledger(records)
    ledger.finish(grown("heavy/a.o", heavy_mib, 2))
    heavy, jobs = born("heavy/a.o", 3.0), []
    for tick in range(400):
        now = tick / 10
        if tick == 30:
            heavy.held = True
            jobs.append(heavy)
        if len(jobs) < 2 * limit:
            jobs += [born(f"light/{tick}{n}.o", now) for n in "abc"]
        for job in jobs:
            job.observe(int(light_mib * MIB * job.age_s), now)
            if job.age_s >= 1:
                ledger.finish(job)
        jobs = [job for job in jobs if job.age_s < 1]
        room = 1000 * MIB - sum(job.memory for job in jobs)
        running = scheduler.decide(jobs, now, limit, room).run
        assert len(running) <= limit
        if heavy.id in running:
            return
        for job in jobs:
            job.set_held(job.id not in running, now)
    pytest.fail("the heavy job never ran")


def test_an_echo_does_not_count_as_a_finished_job():
    """Otherwise every repeat of a recipe that prints a line would pass for progress."""
    ledger, echo = Ledger(Records()), born("echo")
    echo.is_incidental = True
    ledger.finish(echo)
    ledger.finish(grown("a.o", 100, 10))
    assert ledger.finished == 1


@pytest.mark.heavy
def test_memory_is_flat_over_200000_jobs():
    records, blocks = Records(), []
    ledger, job = Ledger(records), grown("a.o", 100, 10)
    sample = job.sample()
    job.sample = lambda: sample._replace(peak=sample.peak + ledger.finished)
    for number in range(1, 200_001):
        job.set_target(f"d{number // 20}/u{number}.o", ".o", f"d{number // 20}")
        ledger.finish(job)
        if number % 1000 == 0:
            predict(records, born(f"d{number // 20}/next.o"), GIB)
            ledger.take_records()
            blocks.append(sys.getallocatedblocks())
    assert blocks[-1] - blocks[99] < 0.03 * (blocks[99] - blocks[0])
    assert len(ledger.summary()["largest"]) == 10


def test_a_job_lost_to_another_builds_jobs_is_tried_again_once_there_is_room():
    recovery = Recovery(repeatable=True)
    loss = Loss("a.o", MIB, False, False, MIB, MIB, shared=True)
    verdicts = [recovery.judge([loss], finished=0) for _ in range(MOST_REPEATS + 1)]
    assert [verdict.repeat for verdict in verdicts] == [True] * MOST_REPEATS + [False]
    assert verdicts[0].needs == MIB


@pytest.mark.parametrize(("progress", "repeats"), [(1, MOST_REPEATS), (0, 3)])
def test_repeats_are_bounded_and_ever_narrower(progress, repeats):
    recovery, loss = Recovery(repeatable=True), Loss("a.o", MIB, True, False, MIB, MIB)
    for attempt in range(1, repeats + 1):
        assert recovery.judge([loss], attempt * progress).repeat
    verdict = recovery.judge([loss], 1000 * progress)
    assert not verdict.repeat and "gave up" in verdict.text
    assert recovery.narrow(256) < 256

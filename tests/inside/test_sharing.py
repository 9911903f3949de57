"""Builds under one limit: their shares, and the claims that pass between real runs."""

import heapq
import itertools
import shutil
import subprocess
import sys
from pathlib import Path

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.inside.harness import MIB, hogs, write_jobs
from tests.inside.test_policy import MOMENTS_S, demand, demands, seeded
from tests.rig import wait_for
from tests.rig.cli import folder
from tui.inside.governor import claims
from tui.inside.governor.claims import Claim, Peer
from tui.inside.governor.curves import MOST_PARTS, Sample
from tui.inside.governor.fair_share import fair_share
from tui.inside.governor.policy import PolicyInput
from tui.inside.governor.sharing import EVICTION_WAIT_S, LONGEST_WAIT_S, Sharing, shared_width
from tui.model.governor import MemoryClaim
from tui.runs import public
from tui.runs.state import RunState

LIMIT = 7
LIMITS = (LIMIT, 0)
GIB, HUGE = 1 << 30, 1 << 50


def hungry(user="", limits=LIMITS, **fields):
    return Peer(Claim(limits, waits=True, **fields), user)


def with_jobs(*jobs, user="", **fields):
    listed = claims.listed([j for j in jobs if j.started], [j for j in jobs if not j.started])
    return hungry(user, memory_bytes=sum(job.memory for job in jobs), jobs=listed, **fields)


def beside(*peers):
    sharing = Sharing()
    sharing.limits, sharing.peers = LIMITS, peers
    return sharing


def decided(sharing, jobs, room, now=0, has_evidence=True, **fields):
    return sharing.decide(PolicyInput(jobs, 12, room, MOMENTS_S, **fields), now, has_evidence)


def started(id, memory, peak, **fields):
    return demand(id, peak, memory=memory, started=True, near_need=1, **fields)


def test_memory_is_divided_between_users_and_then_between_a_users_builds():
    assert fair_share(1200, LIMIT, [hungry(), hungry()]) == 400
    assert fair_share(1200, LIMIT, [hungry("ann")] * 5) == 600
    assert fair_share(1200, LIMIT, [hungry("ann"), hungry()]) == 300


def test_what_another_build_does_not_want_or_cannot_use_is_not_kept_for_it():
    content = Peer(Claim([LIMIT], memory_bytes=100, wanted_bytes=200), "ann")
    assert fair_share(1200, LIMIT, [content]) == 1000
    in_its_own_container = hungry("ann", limits=(9, LIMIT), wanted_bytes=300)
    assert fair_share(1200, LIMIT, [in_its_own_container]) == 900
    jobs = [demand(n, 100) for n in range(1, 13)]
    elsewhere = with_jobs(started(1, 10, 5000), limits=(9, 0))
    assert len(decided(beside(elsewhere), jobs, room=1400).run) == 12


def test_a_job_larger_than_its_share_starts_if_the_other_builds_job_will_have_ended():
    large = demand(1, 10, 900, 900)
    ending, lasting = (demand(1, 500, n, n, memory=500, started=True) for n in (0, 500))
    assert decided(beside(with_jobs(ending)), [large], room=600).run == {1}
    assert not decided(beside(with_jobs(lasting)), [large], room=600).run


@pytest.mark.parametrize(("own_bytes", "starts"), [(100, True), (500, False)])
def test_the_build_that_has_less_starts_the_next_job(own_bytes, starts):
    other = with_jobs(started(1, 300, 300), demand(2, 200, rank=300))
    jobs = [started(1, own_bytes, own_bytes), demand(2, 200)]
    assert (2 in decided(beside(other), jobs, room=450).run) == starts


def test_builds_with_no_job_running_take_turns():
    sharing, job = beside(with_jobs(demand(1, 900, rank=0), last_start_s=5)), demand(1, 900)
    assert decided(sharing, [job], room=1000, now=10).run
    assert not decided(sharing, [job], room=1000, now=20).run


def test_of_two_equal_jobs_only_one_leads_though_each_build_sees_the_other_as_it_was():
    pair = [beside(Peer(Claim(LIMITS), wins_ties=wins)) for wins in (False, True)]
    for sharing in pair:
        decided(sharing, [started(1, 480, 900, rank=-480)], room=100)
    old = [sharing.claim() for sharing in pair]
    runs = []
    for sharing, claim in zip(pair, reversed(old), strict=True):
        sharing.peers = [sharing.peers[0]._replace(claim=claim)]
        runs.append(decided(sharing, [started(1, 500, 900, rank=-500)], room=60).run)
    assert runs == [{1}, set()]


def test_builds_that_know_nothing_yet_start_as_many_jobs_together_as_one_would():
    sharing, jobs = beside(hungry(), hungry()), [demand(n, 10) for n in range(1, 20)]
    assert len(decided(sharing, jobs, room=9000, has_evidence=False).run) == 4
    assert sharing.claim().waits
    assert len(decided(sharing, jobs, room=9000).run) == 12


def test_a_share_is_kept_for_a_build_that_has_just_begun():
    jobs = [demand(n, 100) for n in range(1, 13)]
    assert len(decided(beside(hungry()), jobs, room=1300).run) == 5


@seeded
@given(st.lists(demands, max_size=8), st.sampled_from([1, HUGE // 1000]))
def test_another_users_claim_takes_no_more_than_what_lies_beyond_the_fair_share(theirs, scale):
    claimed = [
        job._replace(need=job.need * scale, rank=job.rank - 500, id=claims.PEER_ID, is_peer=True)
        for job in theirs
    ]
    greedy = hungry("ann", wanted_bytes=HUGE, jobs=claimed)
    jobs = [demand(n, 100) for n in range(1, 13)]
    # Half of what the largest margin leaves is 616, and a new job leaves 8% of that free.
    assert len(decided(beside(*[greedy] * 9), jobs, room=1400).run) >= 5


def test_a_build_leaves_room_for_the_others_leading_job_but_not_for_ever():
    sharing, jobs = beside(with_jobs(started(1, 500, 900, rank=0))), [started(1, 200, 600)]
    assert not decided(sharing, jobs, room=300).run
    assert not decided(sharing, jobs, room=300, now=LONGEST_WAIT_S + 1).run
    assert decided(sharing, jobs, room=300, now=LONGEST_WAIT_S + 2).run == {1}


def test_no_job_passes_another_builds_overdue_job_and_the_build_says_that_it_waits():
    other = with_jobs(started(1, 500, 500), demand(2, 900, rank=0, overdue=True))
    sharing = beside(other._replace(wins_ties=True))
    assert decided(sharing, [demand(1, 10)], room=600)[:3] == (set(), (), 1)
    assert sharing.claim().waits


def test_the_build_with_the_least_to_lose_ends_a_job_and_the_other_waits_only_briefly():
    old = [started(1, 500, 900, age_s=90), started(2, 300, 900, age_s=60)]
    young = [started(1, 300, 900, age_s=1)]
    assert decided(beside(with_jobs(*old)), young, room=-10, shortfall=200).evict == (1,)
    sharing = beside(with_jobs(*young))
    assert decided(sharing, old, room=-10, shortfall=200)[:2] == (set(), ())
    assert sharing.awaits_eviction
    assert decided(sharing, old, room=-10, now=EVICTION_WAIT_S, shortfall=200).evict == (2,)
    lesser = [started(1, 400, 900, age_s=30), started(2, 300, 900, age_s=20)]
    sharing.peers = [with_jobs(*old, *young)]
    assert decided(sharing, lesser, room=-10, now=0.5, shortfall=200)[:2] == (set(), (2,))
    # Once memory has been freed, the next shortage is a new one.
    decided(sharing, old, room=290, now=1)
    assert not decided(sharing, old, room=-10, now=2, shortfall=200).evict


def test_the_width_is_cut_only_under_a_small_limit_that_others_may_share():
    beginning, elsewhere = Peer(Claim()), hungry(limits=(9, 0))
    assert shared_width(64, 2 * GIB, LIMIT, [hungry(), beginning]) == 16
    assert shared_width(64, 2 * GIB, LIMIT, [elsewhere]) == 64
    assert shared_width(60, 2 * GIB, LIMIT, [hungry("ann")] * 99) == 20
    assert shared_width(64, 100 * GIB, LIMIT, [hungry()] * 9) == 64


@pytest.mark.parametrize("sizes", [[1] * 500, [1, 40] * 12, [40, 1, 1] * 30, [0] * 9])
def test_a_claim_of_any_build_reaches_the_others_with_all_its_memory(sizes, tmp_path, monkeypatch):
    monkeypatch.setenv("STOKER_PUBLIC", str(tmp_path))
    expected = Sample(99 * GIB, 98765.4321, bytes(range(MOST_PARTS)))
    jobs = [
        started(n, size * GIB, 2 * size * GIB + 1, age_s=12345.678)._replace(expected=expected)
        for n, size in enumerate(sizes)
    ]
    sent = with_jobs(*jobs, *[demand(n, GIB) for n in range(50)]).claim
    public.publish(RunState(id="mine"))
    public.publish_claim("mine", msgspec.convert(claims.encode(sent), MemoryClaim))
    (run,) = public.list_public()
    public.withdraw("mine")
    received = claims.decode(msgspec.to_builtins(run.claim))
    assert sum(job.memory for job in received.jobs) == pytest.approx(sum(sizes) * GIB, abs=99)
    assert [job.expected.profile for job in received.jobs] == [
        job.expected.profile for job in sent.jobs
    ]


@pytest.mark.heavy
@pytest.mark.parametrize("is_late", [False, True], ids=["together", "one_late"])
def test_two_runs_under_one_cap_each_get_a_share_and_lose_no_job(source, capped, cleanup, is_late):
    cap, runs = capped(2048), []
    jobs = {name: f"{command} {name}.free" for name, command in hogs(24, 200, 2000).items()}
    write_jobs(source, jobs)
    trees = [shutil.copytree(source, source.with_name(name)) for name in ("a", "b")]

    def let_all_finish():
        for tree, name in itertools.product(trees, jobs):
            (tree / f"{name}.free").touch()

    def waiting_claims(count, least_mib=0):
        claims = [run.claim for run in public.list_public() if run.claim.waits and run.jobs_held]
        claims = [claim for claim in claims if claim.memory_bytes >= least_mib * MIB]
        return len(claims) == count and claims

    for tree in trees:
        if runs and is_late:
            wait_for(lambda: waiting_claims(1, 1200), "the first run to fill the memory", 120)
        command = (sys.executable, "-m", "tui", "run", "--plain", "--jobs", 10, "--", "make")
        runs.append(cap.spawn(*command, cwd=tree, stdout=subprocess.PIPE, stderr=subprocess.STDOUT))
        cleanup.callback(runs[-1].wait, 120)
        cleanup.callback(let_all_finish)

    # No job is ended for fairness, so a run that is even a moment late gets its share as jobs end.
    # The jobs that are left would fill the memory again.
    wait_for(lambda: waiting_claims(2), "held jobs in each run", 120)
    for run in public.list_public():
        state = folder(run.id).state()
        for job in heapq.nlargest(10, state.live.governing.jobs, lambda job: job.memory_bytes):
            Path(state.source, f"{job.target}.free").touch()

    claim, _ = wait_for(lambda: waiting_claims(2, 190), "a grown job in each run", 120)
    assert claim.limits[0] == cap.folder.stat().st_ino
    assert any(job.started for job in claim.jobs)
    let_all_finish()
    for run in runs:
        output = run.communicate(timeout=200)[0].decode()
        assert run.returncode == 0 and "again" not in output, output
    assert cap.oom_kills == 0

"""Random builds, disturbed at random moments, end as plain make ends them and lose nothing.

STOKER_TEST_SEEDS=0:300 tries more seeds than the few that run by default.
"""

import contextlib
import os
import random
import time
from collections import Counter

import pytest

from tests.inside.differential.workspace import Ending, Workspace, snapshot
from tests.inside.harness import MIB, kill_at_once
from tui.base.errors import StokerError

SEEDS = range(*map(int, os.environ.get("STOKER_TEST_SEEDS", "0:6").split(":")))
# Each writes its target from what it depends on, so a truncated file shows in all that follow.
RECIPES = {
    "compile": "hog -o $@ {mib} {ms}",
    "compile-and-join": "hog -o $@.o {mib} {ms}\n\tcksum $@.o $^ > $@",
    "redirect": "(cksum $^; sleep {s}; echo {name}) > $@",
    "two-steps": "cksum $^ > $@; sleep {s}; echo {name} >> $@",
    "rename": "cksum $^ > $@.new; sleep {s}; mv $@.new $@",
    "sort-in-place": "sort -o {name}.in {name}.in && sleep {s} && cksum $^ > $@",
    "append-to-log": "echo {name} >> log; sleep {s}; cksum $^ > $@",
}
DISTURBANCES = ("stop", "evict", "pause", "agent", "keeper", "both", "make", "job", "everything")
SURVIVES = ("evict", "pause")


def draw_project(draw):
    """Returns its files, and about how long it takes."""
    files, rules, names, total_s = {"log": "an old line\n"}, [], [], 0
    for number in range(draw.randint(5, 10)):
        kind = draw.choice(["compile"] * 3 + list(RECIPES))
        name, ms = f"n{number}" + (".o" if kind == "compile" else ""), draw.randint(50, 700)
        files[f"{name}.in"] = "".join(f"{draw.random()}\n" for _ in range(50))
        needs = draw.sample(names, min(len(names), draw.randint(0, 2)))
        recipe = RECIPES[kind].format(name=name, mib=draw.randint(15, 30), ms=ms, s=ms / 1000)
        rules.append(f"{name}: {name}.in {' '.join(needs)}\n\t{recipe}\n")
        names.append(name)
        total_s += ms / 1000
    makefile = f"sum: {' '.join(names)}\n\tcksum $^ > $@\n" + "".join(rules)
    files["Makefile"] = "all:\n\t$(MAKE) sum\n" * draw.randint(0, 1) + makefile
    return files, total_s


def disturb(build, step, how, draw):
    if how == "stop":
        build.link.stop()
    elif how == "evict":
        build.control(memory_bytes=36 * MIB)
        time.sleep(0.4)
        build.control(memory_bytes=None)
    elif how in ("pause", "everything"):
        # After a power cut, only what the agent had seen can be known.
        build.control(mode="pause")
        build.wait_until(lambda view: "paused" in view.reason or step.done() or not view.jobs, how)
        time.sleep(0.5)
        # Nothing can save a file whose only copy is in the memory of a process that is killed.
        if how == "everything" and build.processes("sort"):
            build.link.stop()
        elif how == "everything":
            kill_at_once(build.keeper_and_agent() + build.processes())
        build.control(mode="run")
    elif how in ("make", "job"):
        found = build.processes("make" if how == "make" else "hog")
        kill_at_once(draw.sample(found, min(1, len(found))))
    else:
        own = build.keeper_and_agent()
        kill_at_once({"keeper": own[:1], "agent": own[1:], "both": own}[how])


def ending(space, exit_code):
    """A job that is run again adds its line to the log again."""
    files = snapshot(space.source)
    return Ending(exit_code, {**files, "log": set(files["log"][0].splitlines())})


@pytest.mark.heavy
@pytest.mark.parametrize("seed", SEEDS)
def test_a_retry_gives_what_plain_make_gives(seed, tmp_path, hog, start):
    draw = random.Random(seed)
    files, total_s = draw_project(draw)
    space = Workspace(tmp_path, hog, files)
    plain = ending(space, space.build_plainly(["make", "-s", "-j10"]))
    assert plain.exit_code == 0
    space.reset(gate_is_open=True)

    for _ in range(draw.randint(1, 3)):
        with contextlib.closing(start(jobs=draw.randint(2, 4), source=space.source)) as build:
            step, how = build.begin("make", env=space.env), SURVIVES[0]
            while how in SURVIVES and not step.done():
                how = draw.choice([*DISTURBANCES, *SURVIVES])
                time.sleep(draw.uniform(0, total_s / 5))
                print("Now:", how)
                disturb(build, step, how, draw)
            with contextlib.suppress(StokerError):
                step.result(120)
        print(build.text, build.said, sep="\n")
        for name, text in files.items():
            assert not Counter(text) - Counter((space.source / name).read_text()), name

    retry = start(jobs=4, source=space.source)
    result = retry.begin("make", env=space.env).result(120)
    print(retry.text, retry.said, sep="\n")
    assert not ending(space, result.exit_code).differences(plain)

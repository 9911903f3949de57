"""Runtimes, recipes and users for these tests."""

import os
import subprocess
from pathlib import Path

from tests.rig import require_program
from tests.rig.cli import COMMAND, environment
from tests.rig.engines import USER_ID
from tui import runtimes
from tui.config.settings import Settings
from tui.model.plan import Plan

AWKWARD_NAME = "-a b, 'c' \"d\": $(touch x) 源码"

# A root step, which only containers run, then a wheel that is made with no tool but Python.
RECIPE = """
wheel = "dist/tiny-*.whl"
smoke = { framework = "import", device = "cpu", modules = ["tiny"] }

[steps.as-root]
stage = "setup"
as_root = true
run = '''
echo "prepared as $(id -u)"
echo ready > /prepared
mkdir -p generated && touch generated/by-root
'''

[steps.setup]
run = 'echo "setup as $(id -u)"'

[steps.configure]
run = 'echo "configure as $(id -u) $(whoami)"; touch "$HOME/.usable-$$" && rm "$HOME/.usable-$$"'

[steps.build]
run = '''
echo "to stdout"; echo "to stderr" >&2
[ ! -e fail ] || exit 7
mkdir -p dist && echo "VALUE = 42" > tiny.py
python3 -m zipfile -c dist/tiny-1-py3-none-any.whl tiny.py && rm tiny.py
'''

[steps.install]
run = '''
python3 -m venv --without-pip "$STOKER_WORK/venv"
python3 -m zipfile -e "$STOKER_WHEEL" "$STOKER_WORK"/venv/lib/python3.*/site-packages
'''
"""


def project(parent, name="project"):
    source = parent / name
    source.mkdir()
    (source / "tiny.toml").write_text(RECIPE)
    return source


def make_runtime(kind, source, image=None, *, run_id="run-1", placement=None, plan=(), **settings):
    chosen = Settings(source=str(source), **settings)
    planned = Plan(recipe="test", source=str(source), runtime=kind, image=image, **dict(plan))
    return runtimes.create(chosen, planned, run_id, placement)


def launch(runtime):
    """Returns all that it reported."""
    reports = []
    runtime.launch(reports.append)
    return reports


def output(runtime, script, **options):
    done = runtime.run(["sh", "-ec", script], **options)
    assert done.ok, done
    return done.stdout.strip()


def become(groups=()):
    """A prefix for an ordinary user, who may read anything only so as to reach this Python."""
    return [
        *(require_program("setpriv"), f"--reuid={USER_ID}", f"--regid={USER_ID}"),
        f"--groups={','.join(map(str, groups))}" if groups else "--clear-groups",
        *("--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"),
    ]


class User:
    """Runs `stoker` as an ordinary user, with a home and a project of their own."""

    def __init__(self, home: Path, groups=()):
        self.home, self.groups = home, groups
        self.source = project(home)
        for path in (home, *home.rglob("*")):
            os.chown(path, USER_ID, USER_ID)
        self.env = {
            "HOME": str(home),
            "STOKER_HOME": str(home / "state"),
            "STOKER_PUBLIC": str(home / "public"),
            "XDG_CONFIG_HOME": str(home / "config"),
            "LXD_CONF": str(home / "lxc"),
            "PYTHONDONTWRITEBYTECODE": "1",
        }

    def stoker(self, *arguments, expect=0, input=""):
        done = subprocess.run(
            [*become(self.groups), *COMMAND, *map(str, arguments)],
            cwd=self.source,
            env=environment(self.env),
            input=input,
            capture_output=True,
            text=True,
            timeout=240,
            check=False,
        )
        assert done.returncode == expect, done.stdout + done.stderr
        assert "Traceback" not in done.stderr
        return done.stdout + done.stderr

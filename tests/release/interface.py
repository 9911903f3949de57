"""Lists what a checkout of Stoker offers to programs, one item a line.

At a release, record it from the checkout's root:

    python -m tests.release.interface > tests/release/COMMIT.txt
"""

import inspect
import json
import os
import re
import runpy
import tempfile
from importlib import import_module
from pathlib import Path

import msgspec
from typer.main import get_command

from tests.rig import ROOT
from tests.rig.cli import stoker
from tests.standins import nvml
from tui.cli.main import make_app
from tui.diagnosis.rules import Rule
from tui.recipes.catalog import list_recipes
from tui.recipes.recipe import RecipeFile
from tui.runs.events import Event
from tui.runs.folder import Checkpoint
from tui.runs.public import PublicRun
from tui.runs.request import Request
from tui.telemetry.model import Gpu, Memory

EXPORTS = {
    "tui.cli.main": ["main"],
    "tui.console": ["open_console", "open_log", "open_top"],
    "tui.diagnosis": ["diagnose_text", "diagnose_file", "Finding"],
    "tui.runtimes": ["create"],
    "tui.runtimes.docker": ["DockerRuntime"],
    "tui.runtimes.kubernetes": ["KubernetesRuntime"],
    "tui.runtimes.lxd": ["LxdRuntime"],
}
# These lists have items on every machine. What is in the others is listed from their types.
FILLED_LISTS = {"runs", "checks", "findings", "stages", "gpus"}


def commands():
    for name, command in get_command(make_app()).commands.items():
        yield f"command {name}"
        options = [p for p in command.params if p.param_type_name == "option"]
        yield from (f"flag {name} {flag}" for option in options for flag in option.opts)


def keys_of_type(kind, path=""):
    """Every key, and every fixed value, that the type has in JSON or TOML."""
    match kind:
        case msgspec.inspect.StructType():
            path += f"<{kind.tag}>" if kind.tag else ""
            for field in kind.fields:
                yield f"{path}.{field.encode_name}"
                yield from keys_of_type(field.type, f"{path}.{field.encode_name}")
        case msgspec.inspect.LiteralType():
            yield from (f"{path}={value}" for value in kind.values)
        case msgspec.inspect.UnionType():
            for each in kind.types:
                yield from keys_of_type(each, path)
        case _:
            for inner in ("type", "item_type", "value_type"):
                if hasattr(kind, inner):
                    yield from keys_of_type(getattr(kind, inner), path)


def formats():
    types = {"request": Request, "event": Event, "checkpoint": Checkpoint}
    types |= {"recipe": RecipeFile, "rule": Rule, "gpu": Gpu, "memory": Memory, "run": PublicRun}
    for name, kind in types.items():
        # A variant has the keys of a recipe, and a request's settings are the keys of config.toml.
        for key in keys_of_type(msgspec.inspect.type_info(kind)):
            yield f"key {name}{key}".replace("request.settings.", "config.")
    for recipe in list_recipes():
        yield f"recipe {recipe.name}"
        yield from (f"option {recipe.name} {name}" for name in recipe.content.options)


def ids():
    """The first `id` in each row of the tables that the docs are generated from."""
    for table in ("checks", "causes", "smoke_causes", "metrics"):
        rows = runpy.run_path(str(ROOT / f"scripts/reference/{table}.py"))["render"]()
        for name in re.findall(r"(?m)^[^`\n]*`([^`]+)`", rows):
            yield f"{table} {name}"


def keys_of_data(data, path):
    for key, value in data.items():
        yield f"{path}.{key}"
        if key in FILLED_LISTS and isinstance(value, list) and value:
            value = value[0]
        if isinstance(value, dict) and key not in ("missing", "pressure"):
            yield from keys_of_data(value, f"{path}.{key}")


def json_keys(folder):
    (folder / "log").write_text("ld: final link failed: No space left on device\n")
    env = {"STOKER_HOME": str(folder / "home"), "STOKER_PUBLIC": str(folder / "public")}
    env |= nvml.environment(folder)
    stoker("run", "--", "sh", "-c", "cat log; exit 1", cwd=folder, env=env, expect=1)
    for command in (
        ["status"],
        ["runs"],
        ["diagnose", "log"],
        ["check", "--recipe", "make"],
        ["top", "--once"],
        ["smoke", "--recipe", "pytorch", "--device", "cpu", "--python", "/bin/false"],
    ):
        printed = stoker(*command, "--json", cwd=folder, env=env).stdout
        yield from keys_of_data(json.loads(printed), f"json {command[0]} ")


def parameters(name, function):
    yield f"python {name}"
    for position, parameter in enumerate(inspect.signature(function).parameters.values()):
        place = "keyword" if parameter.kind == parameter.KEYWORD_ONLY else position
        yield f"python {name}({parameter.name}: {place})"


def python():
    for module, names in EXPORTS.items():
        for name in names:
            offered = getattr(import_module(module), name)
            yield from parameters(f"{module}.{name}", offered)
            for method, function in inspect.getmembers(offered, inspect.isfunction):
                if not method.startswith("_"):
                    yield from parameters(f"{module}.{name}.{method}", function)


def interface():
    with tempfile.TemporaryDirectory() as folder:
        return sorted({*commands(), *formats(), *ids(), *json_keys(Path(folder)), *python()})


if __name__ == "__main__":
    os.environ["XDG_CONFIG_HOME"] = os.devnull
    print("\n".join(interface()))

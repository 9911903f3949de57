import json
import os
import subprocess

from tests.rig.cli import stoker
from tui.checks.checklist import run_checks
from tui.config.settings import Settings
from tui.model.plan import Needs, Plan
from tui.runtimes.local import LocalRuntime


def write(root, files):
    """Content that starts with `#!` is made executable, and `-> x` is a link to x."""
    for name, content in files.items():
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if content.startswith("-> "):
            path.symlink_to(content[3:])
            continue
        path.write_bytes(content.encode())
        if content.startswith("#!"):
            path.chmod(0o755)
    return root


def put_first(monkeypatch, *folders, variable="PATH"):
    entries = [*map(str, folders), *filter(None, [os.environ.get(variable)])]
    monkeypatch.setenv(variable, ":".join(entries))


def git(folder, *arguments):
    identity = ["-c", "user.name=t", "-c", "user.email=t@example.com"]
    argv = ["git", *identity, "-c", "protocol.file.allow=always", "-C", folder, *arguments]
    subprocess.run(argv, check=True, capture_output=True)


def repository(folder, files):
    write(folder, files)
    git(folder, "init")
    git(folder, "add", ".")
    git(folder, "commit", "-m", "first")
    return folder


def plan_for(source, runtime="local", gpus="none", image=None, **needs):
    return Plan(
        recipe="test",
        source=str(source),
        runtime=runtime,
        gpus=gpus,
        image=image,
        needs=Needs(**needs),
    )


def launched(plan):
    runtime = LocalRuntime(Settings(source=plan.source), plan, "run")
    runtime.launch(lambda _: None)
    return runtime


def checked(plan, phase="host", runtime=None, settings=None, **options):
    settings = settings or Settings(source=plan.source)
    return {row.id: row for row in run_checks(settings, plan, phase, runtime, **options)}


def check_json(*arguments, **options):
    done = stoker("check", "--json", *arguments, **options)
    return {row["id"]: row for row in json.loads(done.stdout)["checks"]}

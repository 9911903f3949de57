import re
from pathlib import Path

import msgspec
import pytest
import typer
from msgspec import inspect
from typer.testing import CliRunner

from tests.rig import ROOT
from tui.base import paths, tomlfile
from tui.base.errors import UsageError
from tui.cli import options
from tui.config.load import load_settings
from tui.config.settings import Mount, Settings, table

CLEAN = 'jobs = 96\nmemory = "64G"\ngpus = "0,1"\nruntime = "docker"\n[smoke]\ndevice = "cpu"\n'
UUID = "GPU-8a1f0c3e-11aa-22bb-33cc-445566778899"


@pytest.fixture(autouse=True)
def checkout(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def load(content, name="stoker.toml", **flags):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return load_settings(flags)


def refusal(content, **flags):
    with pytest.raises(UsageError) as caught:
        load(content, **flags)
    return str(caught.value)


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.upper(),
        CLEAN.title(),
        CLEAN.replace("96", '"96"'),
        CLEAN.replace("64G", "64 GiB"),
        CLEAN.replace("64G", "64gb"),
        CLEAN.replace("64G", "0.0625T"),
        CLEAN.replace('"0,1"', "[0, 1]"),
        CLEAN.replace('"0,1"', '["0", "1"]'),
        CLEAN.replace("0,1", " 0, 1 "),
    ],
)
def test_every_spelling_gives_the_clean_result(content):
    settings = load(content)
    assert (settings.jobs, settings.memory, settings.gpus) == (96, 64 << 30, "0,1")
    assert (settings.runtime, settings.smoke.device) == ("docker", "cpu")


@pytest.mark.parametrize(
    ("content", "line", "words"),
    [
        ("\njbos = 4", 2, "Did you mean `jobs`"),
        ("jobs = 4\n[smoke]\n\nrank = 2", 4, "Did you mean `ranks`"),
        ("memory = 64", 1, "needs a unit"),
        ('memory = "1,5G"', 1, "not a size"),
        ("memory = 64G", 1, "needs quotes"),
        ("jobs = 0", 1, "whole number"),
        ("jobs = true", 1, "expected a number"),
        ("jobs = 2.5", 1, "whole number"),
        ('gpus = "0-3"', 1, "GPU's index"),
        ("gpus = [0, 0]", 1, "twice"),
        ('# note\nruntime = "dokcer"', 2, "Did you mean `docker`"),
        ("image = “ubuntu”", 1, "curly quote"),
        ('gpus = "0，1"', 1, "full-width"),
        ("jobs = 1\nJOBS = 2", 1, "twice"),
        ("[options]\npy_version = 3.10", 2, "in quotes"),
        ('[env]\n"A B" = "c"', 1, "environment variable"),
        ('mounts = ["/no/such/folder:/data"]', 1, "does not exist"),
        ("[smoke]\ndeadline_s = 0", 2, "above zero"),
        ("image = [1]", 1, "Expected"),
        ("smoke = 3", 1, "Expected"),
        ('image = "“ubuntu”"', 1, "curly quote"),
        ('memory = "68719476736G"', 1, "check its unit"),
        ("jobs = 1\njobs = 2", 2, "only once"),
        ('source = "C:\\src"', 1, "single quotes"),
        ('image = "ubuntu\njobs = 1', 1, "left open"),
        ("```toml\njobs = 1", 1, "Delete the ```"),
        ("jobs 1", 1, "key = value"),
        ("[console]\nascii = true\njobs = 4", 3, "Move it above"),
        ("stoker = 2", 1, "Upgrade"),
        (b"jobs = 1\n# caf\xe9", 2, "UTF-8"),
    ],
)
def test_a_refusal_names_the_file_the_line_and_the_cause(content, line, words):
    message = refusal(content)
    assert f"stoker.toml:{line}: " in message
    assert words in message


def test_limits_on_size_and_nesting():
    assert "limit of 1 MiB" in refusal("#" * (tomlfile.MAX_BYTES + 1))
    assert "nested" in refusal("a = " + "[" * 100_000 + "]" * 100_000)
    assert "nested" in refusal("[" + "a." * 40 + "a]")
    assert "nested" in refusal("a." * 100_000 + "a = 1")
    assert "too long" in refusal("jobs = " + "9" * 5000)


def test_a_flag_is_named_in_its_refusal():
    assert refusal("", jobs="many").startswith("--jobs: `many`")
    assert "no source folder" in refusal("", source="absent")


def test_uuids_keep_their_form():
    assert load("", gpus=f"{UUID.upper()},1").gpus == f"{UUID},1"


def test_paths_start_at_their_file_or_at_home(checkout, monkeypatch):
    monkeypatch.setenv("HOME", str(checkout / "home"))
    for folder in ("home/data", "conf/src"):
        (checkout / folder).mkdir(parents=True)
    (checkout / "conf/my.toml").write_text('source = "src"\nmounts = "~/data:/data:RO"')
    settings = load_settings(config=Path("conf/my.toml"))
    assert settings.source == str(checkout / "conf/src")
    assert settings.mounts == (Mount(str(checkout / "home/data"), "/data", True),)


def test_flags_win_over_the_checkout_and_that_over_the_user():
    paths.config_home().mkdir(parents=True)
    (paths.config_home() / "config.toml").write_text(
        'jobs = 1\nmemory = "1G"\nnetwork = "none"\n[options]\nA = "user"\nb = "user"'
    )
    settings = load('jobs = 2\nmemory = "2G"\n[options]\na = "checkout"', jobs="auto")
    assert (settings.jobs, settings.memory, settings.network) == (None, 2 << 30, "none")
    assert settings.options == {"a": "checkout", "b": "user"}


@pytest.mark.parametrize(
    "content",
    [
        'baseURL = "https://example.org"\ntitle = "Docs"\njobs = 4',
        '[env]\nRUST_LOG = "debug"\n[build]\njobs = 4',
        '[env]\nRUST_LOG = "debug"',
        "[runtime]\nthreads = 4",
        '[[jobs]]\nname = "nightly"',
        "this is not TOML",
    ],
)
def test_another_tools_config_is_left_alone(content, checkout):
    assert load(content, name="config.toml") == Settings(source=str(checkout))


def test_a_config_toml_of_ours_is_read_and_its_mistakes_reported():
    assert load("jobs = 4", name="config.toml").jobs == 4
    for content in ("stoker = 1\njbos = 4", "stoker = 1\njobs = ", "jobs = -1"):
        with pytest.raises(UsageError, match=r"config\.toml:"):
            load(content, name="config.toml")


def test_the_example_config_shows_every_key_and_each_is_valid(checkout, monkeypatch):
    monkeypatch.setenv("HOME", str(checkout))
    (checkout / "src/Paddle").mkdir(parents=True)
    example = (ROOT / "config.toml").read_text()
    defaults = msgspec.structs.replace(load(example), config_files=())
    assert defaults == Settings(source=str(checkout))

    assert load(re.sub(r"^# (?=\w+ = )", "", example, flags=re.M)).recipe == "paddle"
    shown = tomlfile.read(Path("stoker.toml")).data
    for field in inspect.type_info(Settings).fields:
        if isinstance(field.type, inspect.StructType):
            assert set(shown[field.name]) == {inner.name for inner in field.type.fields}
        else:
            assert field.name in shown or field.name in ("config_files", "origin")


def test_a_setting_in_a_table_can_have_a_flag(monkeypatch):
    nodes = table()["smoke.nodes"]
    monkeypatch.setitem(table(), nodes.name, nodes._replace(key=nodes.key._replace(flag="--n N")))
    monkeypatch.setattr(options, "shared_parameters", options.shared_parameters.__wrapped__)
    app = typer.Typer()
    app.command()(options.with_settings(lambda settings: print(settings.smoke.nodes)))

    assert CliRunner().invoke(app, ["--n", "3"]).stdout == "3\n"

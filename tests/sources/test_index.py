import hashlib
import json

import pytest

from tests.checks.helpers import write
from tests.sources.support import archive, closed_port, go_offline, refusal, resolve, serving

YANKED = "my_ext-1.2.tar.gz"
SOURCES = ["my_ext-1.0.tar.gz", "My-Ext-1.1.zip", YANKED, "my_ext-2.0rc1.tar.gz"]
WHEELS = ["my_ext-0.9-cp38-cp38-win_amd64.whl", "my_ext-1.1-py3-none-any.whl"]


@pytest.fixture
def index(server, tmp_path, monkeypatch):
    """Running a project's setup.py would leave `ran`."""
    files, anchors = server.folder / "files", []
    for name in SOURCES:
        archive(files / name, {"p/setup.py": f"open('{tmp_path}/ran', 'w')", "p/name": name})
    write(files, dict.fromkeys(WHEELS, ""))
    for file in files.iterdir():
        sha256 = hashlib.sha256(file.read_bytes()).hexdigest()
        yanked = 'data-yanked="broken"' * (file.name == YANKED)
        anchors.append(f'<a href="../../files/{file.name}#sha256={sha256}" {yanked}>x</a>')
    write(server.folder, {"simple/my-ext/index.html": "\n".join(anchors)})
    monkeypatch.setenv("PIP_INDEX_URL", f"{server.url}/simple")
    yield server
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("requirement", "version"),
    [
        ("my-ext", "1.1"),
        ("My_Ext==1", "1.0"),
        ("my-ext<1.1", "1.0"),
        ("my-ext==1.*", "1.1"),
        ("my-ext==1.2", "1.2"),
        ("my-ext>=1.0rc1", "2.0rc1"),
        ("my-ext>1.2", "2.0rc1"),
    ],
)
def test_the_version_is_chosen_as_pip_would(index, capsys, requirement, version):
    tree, origin = resolve(requirement)
    assert origin == f"my-ext=={version}"
    assert version in (tree / "name").read_text()
    assert ("yanked from the index: broken" in capsys.readouterr().err) == (version == "1.2")


def test_a_kept_tree_needs_no_download_and_a_pinned_one_no_network(index, monkeypatch):
    kept = resolve("my-ext")
    index.requests.clear()
    assert resolve("my-ext") == kept
    assert index.requests == ["/simple/my-ext/"]

    go_offline(index)
    assert resolve("my-ext==1.1") == kept
    assert not index.requests
    assert resolve("my-ext==1.1", pip_index=f"http://127.0.0.1:{closed_port()}") == kept
    assert "Cannot fetch" in refusal("my-ext==1.0")


@pytest.mark.parametrize(
    ("requirement", "says"),
    [
        ("other", "no project of that name"),
        ("my-ext==7", "with a source archive: 2.0rc1, 1.2, 1.1, 1.0"),
        ("my-ext==0.9", "only wheels on the index, and no source archive.\nBuild it from"),
        ("my-ext[gpu]", "Give `my-ext`"),
        ("my-ext=1", "no file, folder, address or requirement"),
    ],
)
def test_refusals(index, requirement, says):
    assert says in refusal(requirement)


def test_a_file_that_differs_from_the_indexs_hash_is_refused(index):
    archive(index.folder / "files/my_ext-1.0.tar.gz", {"p/other": ""})
    assert "was expected" in refusal("my-ext==1.0")


def test_the_json_api_with_a_login(index, capsys):
    entries = [
        {"url": "/files/my_ext-1.0.tar.gz", "hashes": {}},
        {"url": "/files/My-Ext-1.1.zip", "hashes": {"sha256": "0" * 64}, "yanked": True},
    ]
    kind = {"Content-Type": "application/vnd.pypi.simple.v1+json"}
    page = json.dumps({"files": entries}).encode()
    index.intercept = lambda r: r.path == "/json/my-ext/" and not r.answer(200, page, kind)
    index.login = "amy:s3cret"
    assert "401" in refusal("my-ext", pip_index=f"{index.url}/json")

    url = f"{index.url.replace('//', '//amy:s3cret@')}/json"
    assert resolve("my-ext", pip_index=url)[1] == "my-ext==1.0"
    assert "was expected" in refusal("my-ext==1.1", pip_index=url)
    assert "s3cret" not in capsys.readouterr().err


@pytest.mark.parametrize(
    "options",
    [
        "index-url = file://{folder}/simple",
        "index-url = {dead}\nextra-index-url = {url}/none\n  {url}/simple",
        "index-url = {dead}\nno-index = true\nfind-links = {folder}/files",
        "no-index = true\nfind-links = {url}/files/",
        "index-url = http://index.invalid/simple\nproxy = {url}\ntrusted-host = index.invalid",
    ],
)
def test_the_active_environments_pip_config_is_read(index, tmp_path, monkeypatch, options):
    dead = f"http://127.0.0.1:{closed_port()}"
    options = options.format(folder=index.folder, url=index.url, dead=dead)
    cleared = f"index-url = {dead}\nextra-index-url =\nfind-links =\n"
    write(tmp_path, {"env/pip.conf": f"[global]\n{cleared}[install]\n{options}\n"})
    monkeypatch.setenv("VIRTUAL_ENV", str(tmp_path / "env"))
    monkeypatch.delenv("PIP_INDEX_URL")
    monkeypatch.delenv("PIP_CONFIG_FILE")
    assert resolve("my-ext==1.0")[1] == "my-ext==1.0"


def test_plain_http_needs_a_trusted_host(index):
    assert "PIP_TRUSTED_HOST=index.invalid" in refusal("my-ext", pip_index="http://index.invalid")


@pytest.mark.parametrize("variable", ["PIP_CERT", "PIP_TRUSTED_HOST"])
def test_an_index_with_its_own_certificate(index, own_certificate, monkeypatch, variable):
    with serving(index.folder, own_certificate.tls) as secure:
        monkeypatch.setenv("PIP_INDEX_URL", f"{secure.url}/simple")
        assert "CERTIFICATE_VERIFY_FAILED" in refusal("my-ext")
        values = {"PIP_CERT": str(own_certificate.pem), "PIP_TRUSTED_HOST": "127.0.0.1"}
        monkeypatch.setenv(variable, values[variable])
        assert resolve("my-ext")[1] == "my-ext==1.1"

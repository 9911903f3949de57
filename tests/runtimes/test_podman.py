"""Where Podman differs from Docker, on a real Podman."""

import pytest

from tests.rig.podman import running_rootless_podman
from tests.runtimes.support import USER_ID, User, launch, make_runtime, output, project
from tui.base.errors import StokerError

pytestmark = pytest.mark.heavy


def test_gpus_are_asked_for_by_cdi_and_never_dropped_silently(podman_engine, tmp_path):
    source = project(tmp_path)

    def make(gpus):
        engine = podman_engine
        return make_runtime(
            "docker", source, engine.image, mounts=engine.mounts, plan={"gpus": gpus}
        )

    with pytest.raises(StokerError, match=r"nvidia\.com/gpu=7"):
        launch(make("7"))
    assert not podman_engine.containers()
    runtime = make("0,2")
    launch(runtime)

    assert output(runtime, "grep -zo GOT_.* /proc/1/environ | sort -z | xargs -0").split() == [
        "GOT_0=yes",
        "GOT_2=yes",
    ]
    assert runtime.equivalent().startswith("podman run")
    assert "--device nvidia.com/gpu=2" in runtime.equivalent()


def test_limits_a_dockerfile_and_a_snapshot(podman_engine, tmp_path):
    source = project(tmp_path)
    (source / "Dockerfile").write_text(f"FROM {podman_engine.image}\nENV BUILT=yes\n")
    options = {"mounts": podman_engine.mounts, "memory": 128 << 20}
    runtime = make_runtime("docker", source, dockerfile=str(source / "Dockerfile"), **options)
    launch(runtime)
    assert runtime.run(["python3", "-c", "bytes([1]) * (256 << 20)"]).exit_code == 137
    output(runtime, "echo $BUILT > /prepared", as_root=True)

    runtime.snapshot("team/ready:1", ["one", "two"])

    later = make_runtime("docker", source, "team/ready:1", run_id="run-2", **options)
    launch(later)
    assert later.placement.prepared == ("one", "two")
    assert output(later, "cat /prepared; ls /var/tmp/stoker/runs") == "yes\nrun-2"


def test_rootless_steps_run_as_root_and_the_user_owns_what_is_built(open_folder, monkeypatch):
    user = User(open_folder)
    with running_rootless_podman() as engine, engine.in_use(monkeypatch):
        printed = user.stoker("build", "--recipe", "tiny.toml", *engine.flags, "--memory", "1G")

    assert "configure as 0 root" in printed
    assert [path for path in open_folder.rglob("*") if path.lstat().st_uid != USER_ID] == []

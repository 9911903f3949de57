import subprocess

from tests.rig import require_tool
from tui import inside
from tui.runtimes import bundle


def test_every_module_loads_on_python_3_6_with_no_site_packages():
    names = [name.removesuffix(".py").removesuffix("/__init__") for name in bundle.files()]
    modules = [f"stoker_inside.{name.replace('/', '.')}" for name in names if name != "__init__"]
    program = (
        f"import os, runpy; script = {inside.START_SCRIPT!r}; "
        "runpy.run_path(script)['_load_package'](os.path.dirname(script)); "
        f"import {', '.join(modules)}"
    )
    subprocess.run([require_tool("py36/bin/python"), "-B", "-I", "-S", "-c", program], check=True)


def test_the_bundle_fits_in_a_kubernetes_config_map():
    assert sum(len(text.encode()) for text in bundle.files().values()) < 900_000

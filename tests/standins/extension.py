"""Stand-ins for PyTorch, and for the compiled files of a package that extends it."""

import subprocess
import tempfile
from pathlib import Path

from tests.rig import require_program

# Enough of PyTorch to import. It computes nothing.
TORCH = """
import ctypes, types
__version__ = "2.0.0+standin"
version = types.SimpleNamespace(cuda={cuda!r})
ops = types.SimpleNamespace(load_library=ctypes.CDLL)
"""

# Like PyTorch's dispatcher, it aborts a process in which the operators are registered twice.
OPERATORS = """
#include <stdlib.h>
__attribute__((constructor)) static void register_operators(void) {
  if (getenv("STANDIN_REGISTERED")) abort();
  setenv("STANDIN_REGISTERED", "1", 1);
}
"""
# The function is never called, so lazy binding would not notice that it is missing.
UNDEFINED = "void c10_missing(void); void kernel(void) { c10_missing(); }"
CRASHES = "#include <stdlib.h>\n__attribute__((constructor)) static void crash(void) { abort(); }"


def torch_files(cuda="12.8"):
    return {"torch/__init__.py": TORCH.format(cuda=cuda)}


def python_module(name, result="PyModuleDef_Init(&definition)"):
    """A module that needs no headers, and so suits every Python. Its PyInit gives `result`."""
    return f"""
void *PyModuleDef_Init(void *);
static struct {{ long base[5]; const char *name; long rest[7]; }} definition = {{{{1}}, "{name}"}};
void *PyInit_{name}(void) {{ return {result}; }}
"""


def shared_object(source, *, needs=None, soname=None):
    """The bytes of a library. `needs` names a library that it is linked against."""
    with tempfile.TemporaryDirectory() as folder:
        built = Path(folder, "built.so")
        command = [require_program("cc"), "-shared", "-fPIC", "-Wl,-z,lazy", "-o", built]
        if soname:
            command.append(f"-Wl,-soname,{soname}")
        if needs:
            Path(folder, needs).write_bytes(shared_object("", soname=needs))
            command += ["-Wl,--no-as-needed", Path(folder, needs)]
        subprocess.run([*command, "-xc", "-"], input=source, text=True, check=True)
        return built.read_bytes()

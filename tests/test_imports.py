"""What a serving image can load. pyproject.toml holds the layers, which `lint-imports` checks."""

import subprocess
import sys
from pathlib import Path

import autotune

ROOT = Path(autotune.__file__).parents[1]

# Loads `base`, and then refuses any other package on behalf of ours.
PROGRAM = """
import builtins, importlib, sys
{base}
allowed, usual = {{*sys.stdlib_module_names, "autotune", *{also}}}, builtins.__import__

def guarded(name, globals=None, *rest, **more):
    is_ours = (globals or {{}}).get("__name__", "").startswith("autotune")
    assert not is_ours or name.split(".")[0] in allowed, f"{{globals['__name__']}} imports {{name}}"
    return usual(name, globals, *rest, **more)

builtins.__import__ = guarded
for name in {modules}:
    importlib.import_module(name)
"""


def modules_of(*packages, but=()):
    files = (file for name in packages for file in (ROOT / "autotune" / name).rglob("*.py"))
    names = (".".join(file.relative_to(ROOT).with_suffix("").parts) for file in files)
    return [name.removesuffix(".__init__") for name in names if not name.endswith(but)]


def refusal(modules, base="", also=()):
    code = PROGRAM.format(modules=modules, base=base, also=also)
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr


def test_look_up_and_exports_need_only_the_standard_library():
    packages = ("space", "model", "kernels", "cache", "exports")
    assert refusal(modules_of(*packages, but=("calibration", "variants"))) == ""


def test_the_torch_ops_need_only_torch_and_what_it_brings():
    modules = modules_of("ops", "runtime", but=("launch",))  # that one imports torch_npu
    assert refusal(modules, "import torch", ("torch", "filelock")) == ""


def test_the_guard_notices_another_package():
    assert "imports numpy" in refusal(["autotune.runner.operand"], also=("ml_dtypes",))

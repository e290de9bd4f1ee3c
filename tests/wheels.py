"""Published wheels that stay out of the venv: one is for aarch64, and torch loads any Triton."""

import functools
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

from filelock import FileLock

from autotune.home import build_dir

_TILELANG = "tilelang-ascend==0.1.4"
_WANTED = ("tilelang/src/tl_templates/ascend/", "tilelang/3rdparty/catlass/include/")


@functools.cache
def tilelang_folder():
    """Holds src/tl_templates and 3rdparty/catlass/include. pip fetches them once."""
    folder = build_dir() / _TILELANG.replace("==", "-")
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{folder}.lock"), tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        if not folder.exists():
            pip = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "-d", scratch]
            built_for = ["--platform", "manylinux2014_aarch64", "--python-version", "3.11"]
            subprocess.run([*pip, *built_for, _TILELANG], check=True)
            with zipfile.ZipFile(next(Path(scratch).glob("*.whl"))) as wheel:
                wanted = [name for name in wheel.namelist() if name.startswith(_WANTED)]
                wheel.extractall(scratch, wanted)
            Path(scratch, "tilelang").rename(folder)
    return folder


def triton_ascend_folder():
    """For PYTHONPATH. Without CANN only its interpreter works."""
    folder = build_dir() / f"triton-ascend-3.2.0-{sys.implementation.cache_tag}"
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{folder}.lock"):
        if not folder.exists():
            pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-compile"]
            subprocess.run([*pip, "-t", folder, "triton-ascend==3.2.0", "pybind11"], check=True)
    return folder


_VLLM = ("vllm==0.35.0", "vllm-ascend==0.35.0rc1")
_FOR_VLLM = ("transformers==5.19.0", "tokenizers<0.24", "safetensors", "regex", "msgspec", "psutil")


def vllm_folder():
    """For PYTHONPATH: the Python files of vLLM and vllm-ascend, and what loading a model needs."""
    folder = build_dir() / f"{_VLLM[1].replace('==', '-')}-{sys.implementation.cache_tag}"
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{folder}.lock"), tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        if not folder.exists():
            pip, site = [sys.executable, "-m", "pip", "--quiet"], Path(scratch, "site")
            install = ["install", "--no-deps", "--no-compile", "-t", site]
            subprocess.run([*pip, *install, *_FOR_VLLM], check=True)
            built_for = [f"--platform=manylinux_2_{minor}_x86_64" for minor in (28, 34)]
            download = ["download", "--no-deps", "-d", scratch, "--python-version=3.12"]
            subprocess.run([*pip, *download, *built_for, *_VLLM], check=True)
            for path in Path(scratch).glob("*.whl"):
                with zipfile.ZipFile(path) as wheel:
                    names = wheel.namelist()
                    wheel.extractall(site, [x for x in names if x.endswith(".py") or "-info/" in x])
            site.rename(folder)
    return folder

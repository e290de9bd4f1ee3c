"""Stand-ins for a CANN install and for torch_npu with one card.

They have only the flags and calls that the vendor's sources show, and run kernels through the
emulator. They prove that our code runs and keeps the vendor's rules as we read them, no more.

A comment in a kernel's text plants trouble that the emulator's checks cannot see:
  // standin: refuse       bisheng refuses it
  // standin: miscompile   one byte of C is wrong
  // standin: fault        an AI core exception
  // standin: hang         it runs until the device time-out
  // standin: wedge        a fault, after which the card fails in new processes too
  // standin: no launch    the runtime refuses its launch, which the stub only logs

A barrier hangs if it is over more cores than the card has, or meets another on a second stream.

  STANDIN_CHIP, STANDIN_CARDS, STANDIN_CORES   the chip's name, the cards, a slice's cube cores
  STANDIN_LIBRARY_US                           the time of the library's GEMMs
  STANDIN_NO_LAUNCH                            the runtime refuses every kernel of ours
  STANDIN_FIRST_CAST                           its seconds, or the package that it misses
"""

import os
import platform
import shutil
import subprocess
import sys
from importlib import metadata
from pathlib import Path

HERE = Path(__file__).parent


def install(root, version="8.5.0"):
    """Lays out a CANN at `root`, and returns the variables that its set_env.sh would export."""
    for folder in ("bin", "lib64", "python/site-packages/tvm", f"{platform.machine()}-linux"):
        (root / folder).mkdir(parents=True)
    (root / f"{platform.machine()}-linux/ascend_toolkit_install.info").write_text(
        f"package_name=Ascend-cann-toolkit\nversion={version}\ninnerversion=V100R001C25\n"
    )
    (root / "python/site-packages/tvm/__init__.py").write_text(
        'raise RuntimeError("this is the tvm that CANN ships, not apache-tvm")\n'
    )
    release = metadata.version("torch").split("+")[0]
    (package := root / f"python/site-packages/torch_npu-{release}.dist-info").mkdir()
    (package / "METADATA").write_text(f"Name: torch-npu\nVersion: {release}\n")
    compiler = root / "bin/bisheng"
    compiler.write_text(f"#!{sys.executable} -IS\n{(HERE / 'bisheng.py').read_text()}")
    compiler.chmod(0o755)
    for name in ("runtime", "ascendcl"):
        library = f"lib{name}.so"
        command = ["cc", "-shared", "-fPIC", f"-Wl,-soname,{library}", HERE / f"{name}.c"]
        subprocess.run([*command, "-o", root / "lib64" / library], check=True)
    for name in ("tiling_api", "platform", "c_sec"):
        shutil.copy(root / "lib64/libascendcl.so", root / f"lib64/lib{name}.so")

    def prepend(name, *paths):
        return os.pathsep.join(filter(None, [*map(str, paths), os.environ.get(name)]))

    return {
        "ASCEND_HOME_PATH": str(root),
        "TORCH_DEVICE_BACKEND_AUTOLOAD": "0",  # of a real torch_npu, if one is installed
        "PATH": prepend("PATH", root / "bin"),
        "LD_LIBRARY_PATH": prepend("LD_LIBRARY_PATH", root / "lib64"),
        "PYTHONPATH": prepend("PYTHONPATH", root / "python/site-packages", HERE / "site"),
    }


def activate(monkeypatch, environment):
    """Sources set_env.sh. Import torch_npu only in child processes: it changes torch for good."""
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    for folder in reversed(environment["PYTHONPATH"].split(os.pathsep)):
        monkeypatch.syspath_prepend(folder)  # workers take their parent's path

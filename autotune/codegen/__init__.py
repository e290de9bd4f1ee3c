"""Problem and schedule in, Ascend C out.

CANN and TileLang each ship their own `tvm`, so apache-tvm is only ever imported by generator
processes. This module is their client; every other module of the package runs inside them.
"""

import os
import sys
from functools import partial
from importlib import import_module, metadata
from pathlib import Path

from autotune.child import Child, Children, deadline
from autotune.errors import Failure, InternalError, MachineError
from autotune.space import DEFAULT_CHIP, Chip, Problem, Schedule
from autotune.space.legality import check
from autotune.space.plan import Plan

_LIMIT_S = 120  # a kernel takes a tenth of a second
_ENVIRONMENT = {"PYTHONPATH": "", "TORCH_DEVICE_BACKEND_AUTOLOAD": "0", "OMP_NUM_THREADS": "1"}


def generate(problem: Problem, schedule: Schedule, chip: Chip | str = DEFAULT_CHIP) -> str:
    """The kernel and its launcher as one Ascend C file. Threads may call this at once."""
    plan = check(problem, schedule, chip)
    try:
        return _generators.call(partial(_generate, problem, schedule, plan.chip))
    except (Failure, InternalError) as error:  # every legal schedule has a kernel
        raise InternalError(f"cannot generate {problem} with {schedule}: {error}") from None


def _generate(problem: Problem, schedule: Schedule, chip: Chip) -> str:
    from autotune.codegen.source import kernel_source

    with deadline(_LIMIT_S, "generating"):
        return kernel_source(Plan(problem, schedule, chip))


def _load_apache_tvm() -> None:
    """Drops from the import path every folder that holds another project's `tvm`."""
    ours = {Path(str(found.locate_file(""))) for found in metadata.distributions(name="apache-tvm")}
    sys.path[:] = [
        folder for folder in sys.path if Path(folder) in ours or not Path(folder, "tvm").exists()
    ]
    # CANN's own settings would point apache-tvm at the wrong library.
    for name in [name for name in os.environ if name.startswith("TVM_")]:
        del os.environ[name]
    for optional in ("torch", "ml_dtypes"):  # and slow to load
        sys.modules[optional] = None  # type: ignore[assignment]
    try:
        import_module("tvm")
    except ImportError as error:
        raise MachineError(
            f"{error}; generating needs the package's dependencies (apache-tvm)"
        ) from None


_generators = Children(partial(Child, _load_apache_tvm, _ENVIRONMENT))

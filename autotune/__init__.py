"""Tuned, validated GEMM kernels for the Ascend 910B.

Names load on first use, so that importing the package and looking up a winner need only the
standard library.
"""

import os
from importlib import import_module
from typing import Any

from autotune.version import VERSION as __version__  # noqa: F401

_HOMES = {
    "Problem": "autotune.space",
    "Schedule": "autotune.space",
    "sample_schedules": "autotune.space.knobs",
    "generate": "autotune.codegen",
    "emulate": "autotune.api",
    "validate": "autotune.api",
    "estimate": "autotune.api",
    "estimate_library": "autotune.library",
    "pack_nz": "autotune.runner.operand",
    "pack_scale": "autotune.runner.operand",
    "best_config": "autotune.cache.lookup",
    "NotTuned": "autotune.cache.lookup",
    "export": "autotune.exports.targets",
    "tuned": "autotune.exports.decorator",
    "operand": "autotune.runner.declarations",
    "matmul": "autotune.ops.custom_op",
    "quant_matmul": "autotune.ops.quant",
    "grouped_matmul": "autotune.ops.served",
    "grouped_matmul_swiglu_quant": "autotune.ops.served",
    "weight_quant_matmul": "autotune.ops.served",
    "prepare": "autotune.ops.kernels",
    "swap_linear": "autotune.ops.custom_op",
    "record": "autotune.ops.recording",
    "tune": "autotune.tuning.coordinator",
}

__all__ = [*_HOMES, "search"]


def __getattr__(name: str) -> Any:
    if name == "search":
        return import_module("autotune.search")
    if name not in _HOMES:
        raise AttributeError(f"module 'autotune' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(_HOMES[name]), name)
    return value


def __dir__() -> list[str]:
    return __all__


if _recorded := os.environ.get("AUTOTUNE_RECORD"):
    import_module("autotune.ops.recording").ProcessRecorder(_recorded)

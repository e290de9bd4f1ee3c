"""Whole CATLASS kernels, vector halves included, as shipped and with a flag removed."""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

from autotune.cli import app
from autotune.emulator.kernel import EmulatedKernel, Source
from autotune.errors import Failure
from tests.emulator.harness import CHIP, as_buffer
from tests.wheels import tilelang_folder

pytestmark = pytest.mark.skipif(not shutil.which("clang++"), reason="g++ refuses CATLASS's kernels")

SOURCE = Path(__file__).with_name("catlass_kernels.cpp")
EXAMPLE = Path(__file__).parents[2] / "examples/catlass_gemm.cpp"
M, N, K = 150, 270, 401
# In the launcher's order: for each kernel, a header and a flag of it that the others do not use.
FLAGS = {
    "basic": ("gemm/block/block_mmad_pingpong.hpp", "M_FIX"),
    "split-K": ("gemm/kernel/splitk_matmul.hpp", "MTE2_V"),
    "quantised": ("epilogue/block/block_epilogue_per_token_dequant.hpp", "V_MTE3"),
}


@pytest.fixture(scope="module")
def headers():
    return tilelang_folder() / "3rdparty/catlass/include"


def compiled(*folders):
    sizes = {"AUTOTUNE_N": N, "AUTOTUNE_K": K}
    source = Source(SOURCE.read_text(), SOURCE.name, folders, sizes, is_strict=False)
    return EmulatedKernel(source, CHIP)


@pytest.fixture(scope="module")
def shipped(headers):
    return compiled(headers)


@pytest.fixture(scope="module")
def broken(headers, tmp_path_factory):
    folder = tmp_path_factory.mktemp("catlass")
    for name, flag in FLAGS.values():
        text = (headers / "catlass" / name).read_text()
        (copy := folder / "catlass" / name).parent.mkdir(parents=True, exist_ok=True)
        copy.write_text(re.sub(rf"AscendC::\w+Flag<AscendC::HardEvent::{flag}>.*;", ";", text))
    return compiled(folder, headers)


def multiply(kernel, name):
    """Returns the kernel's C, and NumPy's."""
    rng = np.random.default_rng(0)
    dtype = np.int8 if name == "quantised" else np.float16
    a, b = (rng.integers(-3, 4, (rows, K)).astype(dtype) for rows in (M, N))
    scale, token_scale = (rng.uniform(0.5, 2, size).astype(np.float32) for size in (N, M))
    c = np.full((M, N), 99, np.float16)
    arrays = {"a": a, "b": b, "c": c, "scale": scale, "token_scale": token_scale}
    arrays |= {
        "choice": np.uint8([list(FLAGS).index(name)]),
        "workspace": np.zeros(3 * M * N, "f4"),
    }
    kernel.run(M, [as_buffer(*each) for each in arrays.items()])
    sums = a.astype(np.float32) @ b.astype(np.float32).T
    return c, (sums * scale * token_scale[:, None] if name == "quantised" else sums).astype(c.dtype)


@pytest.mark.parametrize("name", FLAGS)
def test_shipped_kernel_is_exact_with_no_false_alarm(shipped, name):
    np.testing.assert_array_equal(*multiply(shipped, name))


@pytest.mark.parametrize("name", FLAGS)
def test_removed_flag_is_named(broken, name):
    with pytest.raises(Failure, match=f"a flag {FLAGS[name][1]} is missing"):
        multiply(broken, name)


def test_example_is_right(headers):
    problem = ["--m", M, "--n", N, "--k", K, "--layout-b", "col"]
    result = CliRunner().invoke(app, ["check", *map(str, [EXAMPLE, "-I", headers, *problem])])
    assert result.exit_code == 0, result.output

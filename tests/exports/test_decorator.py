import runpy
import warnings
from dataclasses import replace
from functools import wraps

import pytest
import torch

from autotune import NotTuned, tuned
from autotune.cache import store
from autotune.kernels import PythonFunction
from autotune.runtime.toolchain import user_toolchain
from tests.cache.winners import PROBLEM, winner


def jit(function):
    """Like tilelang.jit, it hides the signature behind *args."""
    return wraps(function)(lambda *args, **kwargs: function(*args, **kwargs))


@tuned("tilelang", layout_b="col")
@jit
def factory(M, N, K, block_M, block_N, K_L1, dtype="int8"):
    return block_M, block_N, K_L1


def test_a_factory_gets_the_tiles_that_it_takes():
    store(winner(block_m=16))
    assert factory(16, 512, 1024) == (16, 128, 256)
    store(winner(block_m=16, problem=replace(PROBLEM, m=17)))
    assert factory(M=16, N=512, K=1024) == (16, 128, 256)
    assert factory(16, 512, 1024, 1, 2, K_L1=3) == (1, 2, 3)
    with warnings.catch_warnings():
        warnings.simplefilter("error")  # the tail along M is now the caller's
        assert factory(17, 512, 1024, block_M=17) == (17, 128, 256)
    with pytest.warns(UserWarning, match="factory: tiles of 16 do not divide M = 17"):
        factory(17, 512, 1024)


def test_the_problem_may_come_from_tensors():
    @tuned("triton", strict=True)
    def launch(a, b, BLOCK_SIZE_M=0, BLOCK_SIZE_K=0):
        return BLOCK_SIZE_M, BLOCK_SIZE_K

    store(winner(block_m=16))
    a, weight = torch.empty(16, 1024, dtype=torch.int8), torch.empty(512, 1024, dtype=torch.int8)
    assert launch(a, weight.t()) == (16, 256)
    with pytest.raises(NotTuned, match="layout_b"):
        launch(a, weight.t().contiguous())


OWN = """
import autotune

@autotune.tuned()
def gemm(a, b, c, *, TILE, **options):
    return TILE, options

@autotune.tuned(kernel="gemm", dtype="int8", layout_b="col", strict=True)
def factory(M, N, K, tile=0):
    return tile
"""


def test_a_users_kernel_gets_its_own_winner(tmp_path):
    file = tmp_path / "mine.py"
    file.write_text(OWN)
    module = runpy.run_path(str(file))
    a, b = torch.empty(16, 1024, dtype=torch.int8), torch.empty(512, 1024, dtype=torch.int8).t()
    operands = (a, b, torch.empty(16, 512, dtype=torch.int32))
    store(winner())
    assert module["gemm"](*operands, TILE=1) == (1, {})  # as the tuner calls it
    assert module["factory"](16, 512, 1024, tile=1) == 1
    with pytest.raises(NotTuned, match=r"kernel \(tuned for None, not mine.py:gemm\)"):
        module["gemm"](*operands)

    own = PythonFunction(file, "gemm")
    kernel, generator = own.name, own.version
    key = {"kernel": kernel, "generator": generator, "toolchain": user_toolchain(), "chip": "cpu"}
    store(winner(config={"TILE": 64, "num_warps": 8}, **key))
    assert module["gemm"](*operands) == (64, {"num_warps": 8})
    assert module["gemm"](*operands, TILE=1) == (1, {"num_warps": 8})
    assert module["gemm"](*operands, num_warps=2) == (64, {"num_warps": 2})
    assert module["factory"](16, 512, 1024) == 64

    file.write_text(OWN + "# edited\n")
    store(winner(problem=replace(PROBLEM, n=8)))  # any write makes this process read again
    with pytest.warns(UserWarning, match="differs in generator"):
        assert module["gemm"](*operands) == (64, {"num_warps": 8})
    with pytest.raises(NotTuned, match="differs in generator"):
        module["factory"](16, 512, 1024)


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda: tuned(lambda m, n, k, block_m: 0)(1, 1, 1), "name the compiler"),
        (lambda: tuned("tilelang", dtpye="int8"), "did you mean 'dtype'"),
        (lambda: tuned("tilelang")(lambda size, block_M: 0)(1), "must take M, N and K"),
        (lambda: tuned("tilelang")(lambda m, n, k, tile=1: 0)(1, 1, 1), "has none of"),
    ],
)
def test_misuse_is_explained(use, message):
    with pytest.raises(ValueError, match=message):
        use()


def test_gaps_between_rows_pick_their_own_winner_but_never_overrule_a_keyword():
    def tiles(a, b, BLOCK_M):
        return BLOCK_M

    store(winner(block_m=16))
    store(winner(block_m=32, problem=replace(PROBLEM, lda=2048)))
    store(winner(block_m=64, problem=replace(PROBLEM, layout_b="nz")))
    a, b = torch.empty(16, 2048, dtype=torch.int8), torch.empty(512, 1024, dtype=torch.int8).T
    assert tuned("triton")(tiles)(a[:, :1024].contiguous(), b) == 16
    assert tuned("triton")(tiles)(a[:, :1024], b) == 32
    assert tuned("triton", layout_b="nz")(tiles)(a[:, :1024].contiguous(), b) == 64


PREPARED = """
import autotune

@autotune.operand("b", prepare=list, bounds=(-2, 1))
@autotune.tuned(layout_b="col", strict=True)
def gemm(a, b, c, *, TILE):
    return TILE
"""


def test_a_prepared_operand_does_not_mislead_and_its_bounds_are_in_the_key(tmp_path):
    file = tmp_path / "mine.py"
    file.write_text(PREPARED)
    own = PythonFunction(file, "gemm")
    key = {"kernel": own.name, "generator": own.version, "toolchain": user_toolchain()}
    store(winner(config={"TILE": 64}, chip="cpu", **key))
    a, c = torch.empty(16, 1024, dtype=torch.int8), torch.empty(16, 512, dtype=torch.int32)
    packed = torch.empty(8, 32, 512, dtype=torch.uint8)
    assert runpy.run_path(str(file))["gemm"](a, packed, c) == 64

    file.write_text(PREPARED.replace("(-2, 1)", "(-8, 7)"))
    store(winner(problem=replace(PROBLEM, n=8)))
    with pytest.raises(NotTuned, match="differs in generator"):
        runpy.run_path(str(file))["gemm"](a, packed, c)

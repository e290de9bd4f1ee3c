import json
from dataclasses import replace
from itertools import pairwise

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from autotune import Problem, Schedule, best_config, estimate, estimate_library
from autotune.errors import UserError
from autotune.library import library_estimate_us, library_kernel
from autotune.model.constants import Constants, store_constants
from autotune.space import CHIPS
from experiments.accuracy.library_rows import scored_rows
from tests.cli.running import run

W8A8 = {"dtype": "int8", "out_dtype": "bf16", "layout_b": "nz", "scale": "channel"}
TOKENS = W8A8 | {"token_scale": True}
LINEAR = {"dtype": "bf16", "layout_b": "col"}


def gemm(m, n, k, **fields):
    return Problem(m=m, n=n, k=k, **fields)


# The yardstick: each kernel's name, tile, blocks, instructions and bytes. None depends on the
# model's constants. They change only when the library is better understood.
PINNED = [
    (gemm(8, 4096, 1024, **LINEAR), ("MatMulV2", (16, 208, 64), 20, 3320, 8781824)),
    (
        gemm(2048, 2048, 512, **LINEAR, bias="fp32"),
        ("MatMulV2", (128, 208, 64), 20, 11960, 33685504),
    ),
    (gemm(2048, 2048, 1024, **LINEAR), ("MatMulV3", (128, 256, 64), 20, 20680, 109051904)),
    (gemm(1024, 2048, 1025), ("MatMulV3", (128, 256, 64), 20, 12316, 59049984)),
    (gemm(128, 128, 16384), ("MatMulV3's multi-core split-K", (128, 128, 128), 20, 3244, 12550144)),
    (
        gemm(1024, 4096, 28672),
        ("MatMulV3's single-core split-K", (128, 128, 128), 20, 582652, 2197815296),
    ),
    (
        gemm(128, 4096, 4096, dtype="int8"),
        ("QuantBatchMatmulV3", (128, 256, 128), 16, 5248, 27262976),
    ),
    (
        gemm(1024, 4096, 4096, dtype="int8"),
        ("QuantBatchMatmulV3", (128, 256, 128), 20, 47304, 218103808),
    ),
    (gemm(128, 256, 8192, dtype="int8"), ("QuantBatchMatmulV3", (64, 256, 128), 16, 1600, 6291456)),
    (gemm(8, 4096, 2048, **TOKENS), ("QuantBatchMatmulV3", (16, 256, 128), 16, 3296, 8995328)),
    (gemm(1024, 3072, 1536, **W8A8), ("QuantBatchMatmulV3", (128, 256, 128), 20, 20516, 88571904)),
    (
        gemm(4096, 7168, 1024, **TOKENS),
        ("QuantBatchMatmulV3", (128, 256, 128), 20, 170600, 651886592),
    ),
    (
        gemm(64, 2048, 1024, **TOKENS, groups=8),
        ("GroupedMatmul", (64, 256, 128), 20, 6572, 18679808),
    ),
    (gemm(64, 512, 128, batch=16), ("BatchMatMulV2", (64, 256, 64), 16, 992, 3407872)),
]


@pytest.mark.parametrize(("problem", "pinned"), PINNED, ids=lambda each: str(each)[:24])
def test_the_yardstick_does_not_move(problem, pinned):
    kernel, found = library_kernel(problem, CHIPS["Ascend910B3"]), estimate_library(problem)
    assert (kernel.name, kernel.base, found.blocks, found.instructions, found.gm_bytes) == pinned
    assert kernel.name in found.notes[0]


def test_published_rules_give_the_profiles_kernels_and_block_counts():
    checked = 0
    for row in scored_rows():
        kernel = library_kernel(row.problem, row.chip)
        assert kernel.name == row.op, row.id
        if not kernel.notes:
            assert len(kernel.tiles) == row.blocks, row.id
            checked += 1
    assert checked > 20


EXTENTS = st.integers(1, 300) | st.sampled_from([512, 1024, 1100, 2048, 4096, 7168])
TYPES = [{"dtype": name} for name in ("fp16", "fp32", "int8")] + [W8A8, TOKENS]
TYPES += [{"dtype": "int8", "scale": "tensor"}, {"dtype": "bf16", "out_dtype": "fp32"}]


@settings(max_examples=50)
@given(
    sizes=st.tuples(EXTENTS, EXTENTS, EXTENTS | st.sampled_from([16384, 27393, 70000])),
    types=st.sampled_from(TYPES),
    layouts=st.tuples(*map(st.sampled_from, (["row", "col"], ["row", "col", "nz", "nz_col"]))),
    more=st.sampled_from([{}, {}, {"bias": True}, {"batch": 3}, {"batch": 27}, {"groups": 5}]),
    chip=st.sampled_from([CHIPS["Ascend910B2"], CHIPS["Ascend910B4"]]),
)
def test_any_problem_is_tiled_once_over_and_fits_the_chip(sizes, types, layouts, more, chip):
    problem = gemm(*sizes, **types | more | {"layout_a": layouts[0], "layout_b": layouts[1]})
    assume(problem.flops < 1e11 and library_estimate_us(problem, chip, "cold"))
    kernel, found = library_kernel(problem, chip), estimate_library(problem, chip, "served")
    tiles = [tile for core in kernel.tiles for tile in core]
    assert len(set(tiles)) == len(tiles) and len(kernel.tiles) <= chip.cores
    assert sum(2 * m * n * k for (_, m), (_, n), (_, k), _ in tiles) == problem.flops
    for axis, extent in enumerate(sizes):
        spans = sorted({tile[axis] for tile in tiles})
        assert all(sum(one) == other[0] for one, other in pairwise([(0, 0), *spans, (extent, 0)]))

    (m, n, k), nbytes = kernel.base, problem.a_dtype.nbytes
    rows = max(tile.rows[1] for tile in tiles)
    held = rows * kernel.a.depth * kernel.a.stages + n * kernel.b.depth * kernel.b.stages
    assert nbytes(held) <= chip.l1_bytes and nbytes(2 * max(m, n) * k) <= chip.l0a_bytes
    assert 4 * m * n * kernel.l0c_stages <= chip.l0c_bytes
    assert found.time_us > found.roofline_us


def test_a_like_tiling_of_ours_moves_the_same_bytes_in_a_like_time():
    problem = gemm(1024, 2048, 2048)
    ours = estimate(problem, Schedule(block_m=128, block_n=256, block_k=64, l1_k=256))
    theirs = estimate_library(problem)
    assert (theirs.gm_bytes, theirs.hbm_bytes) == (ours.gm_bytes, ours.hbm_bytes)
    assert theirs.busy_us["cube"] == pytest.approx(ours.busy_us["cube"])
    assert theirs.time_us == pytest.approx(ours.time_us, rel=0.15)
    assert theirs.roofline_us == ours.roofline_us


def test_it_follows_l2_and_a_calibration():
    problem = gemm(16, 2048, 2048, **TOKENS)
    cold, served, warm = (estimate_library(problem, l2=l2) for l2 in ("cold", "served", "warm"))
    assert cold.hbm_bytes > served.hbm_bytes > problem.tensor("b").nbytes > warm.hbm_bytes
    store_constants(replace(Constants(), library_step_cycles=5000))
    assert estimate_library(problem).time_us > 2 * cold.time_us


def test_a_column_major_output_is_the_product_of_the_transposes():
    turned = estimate_library(gemm(48, 1024, 512, layout_c="col"))
    plain = estimate_library(gemm(1024, 48, 512, layout_a="col", layout_b="col"))
    assert (turned.time_us, turned.busy_us) == (plain.time_us, plain.busy_us)


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"triangle": "upper"}, "triangle"),
        ({"relu": True}, "ReLU"),
        ({"accumulate": "max"}, "only by adding"),
        ({"layout_c": "nz"}, "NZ output"),
        ({"dtype": "int8", "k": 65536}, "65,535"),
        ({"groups": 2000}, "1024 groups"),
        ({"m": 2**29, "n": 2**20}, "too long"),
    ],
)
def test_a_problem_that_it_lacks_is_refused_by_name(fields, reason):
    with pytest.raises(UserError, match=reason):
        estimate_library(Problem(**{"m": 64, "n": 64, "k": 64} | fields))


def test_results_show_the_gain_as_an_estimate_and_never_as_a_measurement(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", str(tmp_path / "mlruns"))
    (tmp_path / "two.yaml").write_text(
        "backend: emulator\nl2: served\nsearch: {trials: 1}\n"
        "problems: [{m: 16, n: 64, k: 128}, {m: 16, n: 64, k: 128, relu: true}]\n"
    )
    searched = run("search", "two.yaml", "--workers", 1, "--json")
    found, lacking = json.loads(searched.stdout)["results"]
    result = best_config(gemm(16, 64, 128), strict=True).winner
    theirs = estimate_library(result.problem, l2="served").time_us
    gain = {"library_estimate_us": theirs, "estimated_gain": theirs / result.time_us}
    assert lacking["time_us"] and lacking["estimated_gain"] is None
    assert result.library_us is None and "library" not in result.ratios
    assert "vs library estimate" in searched.stderr
    [metric] = (tmp_path / "mlruns").rglob("metrics/estimated_gain")
    assert float(metric.read_text().split()[1]) == gain["estimated_gain"]

    best, explained = (
        json.loads(run(command, "two.yaml", "--json").stdout)["results"][0]
        for command in ("best", "explain")
    )
    for shown in (found, best, explained):
        assert {key: shown[key] for key in gain} == gain
    times = f"{gain['estimated_gain']:.2f}"
    assert f"{times}x the library, by its estimate" in run("best", "two.yaml").stdout
    run("report", "two.yaml", "-o", "page.html")
    assert "vs library estimate" in (tmp_path / "page.html").read_text()

    (tmp_path / "k.cpp").write_text(result.source)
    checked = run("check", "k.cpp", "--m", 16, "--n", 64, "--k", 128, "--l2", "served").stdout
    assert f"estimated gain {times}x" in checked

import re
from dataclasses import replace

import pytest

from autotune import Problem, Schedule, export, sample_schedules

KIB = 1024
FP16 = Problem(m=8192, n=1024, k=8192)
DEFAULT = Schedule.vendor_default(FP16)
PROBLEMS = [
    FP16,
    Problem(m=16, n=4096, k=4096, dtype="int8", layout_b="col"),
    Problem(m=128, n=256, k=8192, dtype="int8"),
    Problem(m=300, n=2000, k=200, dtype="fp32", layout_b="col"),
]


def test_the_default_schedule_is_each_vendors_own_example():
    tiles = {"block_M": 128, "block_N": 256, "block_K": 64, "K_L1": 256}
    assert export(FP16, "tilelang", DEFAULT).fields == tiles | {"S1": 2, "S2": 2}
    text = str(export(FP16, "catlass", replace(DEFAULT, rule_mask="unit_flag")))
    assert text.splitlines() == [
        "// for Kernel::BasicMatmul on 20 cores",
        "using L1TileShape = GemmShape<128, 256, 256>;",
        "using L0TileShape = GemmShape<128, 256, 64>;",
        "using DispatchPolicy = Gemm::MmadAtlasA2Pingpong<true>;",
        "using BlockScheduler = Gemm::Block::GemmIdentityBlockSwizzle<3, 0>;",
    ]
    tiling = export(FP16, "TCubeTiling", DEFAULT).fields
    names = ("baseM", "baseN", "baseK", "stepKa", "depthA1", "dbL0A", "dbL0C", "usedCoreNum")
    assert [tiling[name] for name in names] == [128, 256, 64, 4, 8, 2, 1, 20]


def test_the_triton_text_is_a_config_call():
    class Triton:
        Config = staticmethod(lambda kwargs: kwargs)

    made = eval(str(export(FP16, "triton", DEFAULT)), {"triton": Triton})
    blocks = {"BLOCK_M": 128, "BLOCK_N": 256, "BLOCK_K": 256, "GROUP_M": 3}
    assert made == blocks | {"multibuffer": True, "unit_flag": True}


@pytest.mark.parametrize(
    ("to", "knobs", "said", "unsaid"),
    [
        ("tilelang", {"split_k": 2}, "split_k=2 (becomes 1)", "block_m"),
        ("tilelang", {"block_m": 48}, "do not divide M = 8192", "knobs"),
        ("triton", {"block_m": 48}, "not a power of two", "unit_flag"),
        ("triton", {"swizzle_dir": 1}, "swizzle_dir=1 (becomes 0)", "power"),
        ("catlass", {"split_k": 2}, "Kernel::SplitkMatmul on 20 cores, K in 2 parts", "split_k"),
        ("catlass", {"stream_k": 1}, "Kernel::StreamkMatmul", "stream_k"),
        ("catlass", {"l1_stages": 1}, "Kernel::BasicMatmulTla", "l1_stages"),
        ("catlass", {"l1_ka": 128}, "l1_ka=128 (becomes 0)", "stagger_k"),
        ("tcubetiling", {"l1_ka": 128}, "stagger_k", "l1_ka"),
        ("tcubetiling", {"l1_k": 128, "l1_stages": 3}, "l1_stages=3 (becomes 2)", "l1_k="),
    ],
)
def test_it_says_what_is_lost_and_no_more(to, knobs, said, unsaid):
    notes = "\n".join(export(FP16, to, replace(DEFAULT, **knobs)).notes)
    assert said in notes
    assert unsaid not in notes


@pytest.mark.parametrize("problem", PROBLEMS, ids=str)
def test_catlass_shapes_pass_its_static_asserts(problem):
    item = problem.a_dtype.bits // 8
    for schedule in sample_schedules(problem, 150):
        fields = export(problem, "catlass", schedule).fields
        m, n, l1_k = map(int, re.findall(r"\d+", fields["L1TileShape"]))
        *l0_mn, l0_k = map(int, re.findall(r"\d+", fields["L0TileShape"]))
        options = fields["DispatchPolicy"].removeprefix("Gemm::MmadPingpong<Arch::AtlasA2, ")
        stages = re.findall(r", (\d)", options) or (1, 2, 2, 2, 2)
        l0c, l1, _, l0, _ = map(int, stages)
        assert l0_mn == [m, n] and l0_k <= l1_k
        assert all(side * item % 32 == 0 for side in (m, n, l1_k, l0_k))
        assert (m + n) * l1_k * item * l1 <= 512 * KIB
        assert max(m, n) * l0_k * item * l0 <= 64 * KIB
        assert m * n * 4 * l0c <= 128 * KIB
        assert max(l1, l0) <= 4
        if re.match(r"([\w:]+<)?true", options):
            assert l0c == 1 and problem.dtype != "int8"


@pytest.mark.parametrize("problem", PROBLEMS, ids=str)
def test_tcubetiling_meets_its_documented_constraints(problem):
    item = problem.a_dtype.bits // 8
    for schedule in sample_schedules(problem, 150):
        t = export(problem, "tcubetiling", schedule).fields
        assert {t["dbL0A"], t["dbL0B"], t["dbL0C"]} <= {1, 2}
        assert 1 <= t["usedCoreNum"] <= 20 and t["singleCoreK"] == problem.k
        in_l1 = 0
        for axis, side, along_k in ("M", "A", "Ka"), ("N", "B", "Kb"):
            base, step, step_k = t[f"base{axis}"], t[f"step{axis}"], t[f"step{along_k}"]
            assert t[f"depth{side}1"] in (step * step_k, step * step_k * 2)
            assert step == 1 or step_k * t["baseK"] >= problem.k
            assert base * t["baseK"] * item * t[f"dbL0{side}"] <= 64 * KIB
            in_l1 += base * t["baseK"] * t[f"depth{side}1"] * item
        assert in_l1 <= 512 * KIB
        rounds = sorted(-(-problem.k // (t["baseK"] * t[step])) for step in ("stepKa", "stepKb"))
        assert rounds[1] % rounds[0] == 0

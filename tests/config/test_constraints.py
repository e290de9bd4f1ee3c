import pytest

from autotune import Problem
from autotune.config import load
from autotune.errors import UserError
from autotune.search import Search
from autotune.space.constraints import Constraint, Constraints

PROBLEM = Problem(m=16, n=256, k=96)
CONFIG = {"TILE_N": 64, "split": 0, "TYPE": "half", "fast": True, "N": 2}


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "mine.py").write_text("def gemm(a, b, c): ...")
        (tmp_path / "job.yaml").write_text(f"problems: {{m: 64, n: 256, k: 256}}\n{text}")
        return load(tmp_path / "job.yaml")

    return read


@pytest.mark.parametrize(
    ("text", "holds"),
    [
        ("TILE_N * 4 == n", True),
        ("tile_n * 4 < n", False),
        ("M < TILE_N <= 2 ** 6 < K", True),
        ("m < TILE_N < 64", False),
        ("N == 2 and n == 256", True),
        ("k / TILE_N == 1.5 and k // TILE_N == 1 and -k % TILE_N == 32", True),
        ("(1 << 6 | 1) & TILE_N == 0x40", True),
        ("k % split == 0", False),
        ("split == 0 or k % split == 0", True),
        ("not fast or TYPE != 'half'", False),
        ("fast == true", True),
        ("TILE_N \N{FULLWIDTH LESS-THAN SIGN} 65", True),
    ],
)
def test_what_holds(text, holds):
    constraint = Constraint(text, {name: [value] for name, value in CONFIG.items()})
    assert Constraints([constraint], PROBLEM).allow(CONFIG) == holds


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("tlie < 4", "unknown name 'tlie'; did you mean 'tile'"),
        ("tile < 4 && m > 1", "cannot be read; use .* and, or, not"),
        ("dtype == 'int8'", "unknown name 'dtype'"),
        ("tile = 4", "cannot be read"),
        ("tile * 2", "is not a condition"),
        ("print(tile) == 1", r"cannot have print\(tile\)"),
        ("tile.real > 1", "cannot have tile.real"),
        ("tile * 'x' == 1", "cannot have 'x'"),
        ("kind * 99999999999 == 1", "needs kind to be a number, and it may be 'a'"),
        ("shape == 1", "needs shape to be one value"),
        ("9 ** 9 ** 9 > tile", r"at tile=1: a number in it is over 2 \*\* 128"),
        ("tile << 99999999999 > 0", r"over 2 \*\* 128"),
        ("-" * 190 + "tile > x", "unknown name 'x'"),
        ("1 + " * 60 + "1 > 0", "over the limit of 200 characters"),
    ],
)
def test_a_mistake_names_its_line(read, text, message):
    space = "{tile: [1, 2], kind: [a, 2], shape: [[1, 2]]}"
    with pytest.raises(UserError, match=rf"job\.yaml:6: constraints: .*{message}"):
        config = read(f'kernel: mine.py:gemm\nspace: {space}\nconstraints:\n- m > 0\n- "{text}"')
        config.variants(PROBLEM, "cpu").survey()


def test_a_generated_kernel_is_searched_only_within_them(read):
    config = read("constraints: [block_M * 2 <= m, 'block_n == 48']\nspace: {block_m: [32, 64]}")
    variants = config.variants(config.problems[0].problem, "Ascend910B3")
    search = Search(variants.knobs, sampler="random", **variants.guidance())

    asked = [search.ask() for _ in range(6)]

    assert {(each["block_m"], each["block_n"]) for each in asked} == {(32, 48)}
    assert variants.contains(asked[0]) and not variants.contains(asked[0] | {"block_n": 32})
    assert variants.baseline["block_n"] != 48  # it is still there to compare with


def test_constraints_on_single_knobs_are_all_met_at_once(read):
    config = read("constraints: [block_m == 64, block_n == 64, block_k == 64, swizzle == 7]")
    variants = config.variants(config.problems[0].problem, "Ascend910B3")
    asked = Search(variants.knobs, sampler="random", **variants.guidance()).ask()
    assert [asked[knob] for knob in ("block_m", "block_n", "block_k", "swizzle")] == [64, 64, 64, 7]


def test_all_cores_are_not_few(read):
    config = read("constraints: [cores <= 4]")
    variants = config.variants(config.problems[0].problem, "Ascend910B3")
    assert variants.contains(variants.baseline | {"cores": 4})
    assert not variants.contains(variants.baseline)

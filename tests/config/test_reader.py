import subprocess
import sys
from dataclasses import fields

import pytest

from autotune import Problem
from autotune.config import SearchOptions, load, select
from autotune.search import SAMPLERS
from autotune.space.options import options_of
from autotune.space.schedule import KNOBS

ONE = "problems: [{m: 16, n: 64, k: 32}]\n"
CLEAN = """\
name: gemm_int8
chip: Ascend910B3
backend: auto
problems:
  - {m: [16, 128], n: 4096, k: 4096, dtype: int8, layout_b: col}
space:
  block_M: [16, 64, 128]
  rule_mask: [511]
search: {trials: 32, seed: 0}
"""


@pytest.fixture
def read(tmp_path):
    def read(text):
        path = tmp_path / "job.yaml"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return load(path)

    return read


def problems(config):
    return [entry.problem for entry in config.problems]


def test_the_documented_form(read):
    config = read(CLEAN)
    assert (config.name, config.chip, config.backend) == ("gemm_int8", "Ascend910B3", "auto")
    assert problems(config) == [
        Problem(m=m, n=4096, k=4096, dtype="int8", layout_b="col") for m in (16, 128)
    ]
    assert config.space == {"block_m": [16, 64, 128], "rule_mask": [511]}
    assert (config.search.trials, config.search.seconds, config.search.seed) == (32, None, 0)


def test_defaults(read):
    config = read(ONE + "space:\nchip:\n")
    assert (config.name, config.chip, config.l2, config.space) == ("job", None, "cold", {})
    assert config.search.trials == 32
    assert read(ONE + "search: {seconds: 1e3}").search.trials is None
    assert read(ONE + "search: {seconds: 1e3}").search.seconds == 1000


@pytest.mark.parametrize(
    ("clean", "typed"),
    [
        ("int8,", "torch.int8,"),
        ("col", "Column-Major"),
        ("layout_b", "Layout-B"),
        ("Ascend910B3", "910b3"),
        ("[511]", "0x1ff"),
        ("[511]", "split_tails|510"),
        ("n: 4096", 'n: "4096"'),
        ("n: 4096", "N: 4_096"),
        ("n: 4096", "n: 4096.0"),
        ("n: 4096", "n: [4096, 4096]"),
        ("[16, 128]", "[016, 128]"),
        ("[16, 128]", "[16,128]"),
        ("[16, 64, 128]", "[16\u300164\uff0c 128]"),
        (", ", "\uff0c"),
        (", ", "\uff0c\n      "),
        (CLEAN, "# \u5f62\u72b6\uff0c\U0001f600\r\n" + CLEAN.replace(", ", "\uff0c")),
        ("\n", "\r\n"),
        (": ", ":\N{NO-BREAK SPACE}"),
        ("name:", "\ufeff---\nname:"),
        ("seed: 0}\n", "seed: 0}\n---\n"),
        ("  - {", "  {"),
        ("layout_b: col", "layout_\uff22: \uff43\uff4f\uff4c"),
        (CLEAN, f"```yaml\n{CLEAN}```\n"),
    ],
)
def test_other_spellings_mean_the_same(read, clean, typed):
    assert clean in CLEAN
    assert read(CLEAN.replace(clean, typed)) == read(CLEAN)


def test_a_full_width_comma_stays_in_a_name_or_a_path(read, tmp_path):
    text = "a\uff0cb"
    (tmp_path / f"{text}.csv").write_text("m,n,k,dtype\n3,1,1,int8")
    lines = f"{{m: 1, n: 1, k: 1, name: {text}}}, {{name: {text}\uff0cm: 2, n: 1, k: 1}}"
    config = read(f"name: {text}\nproblems: [{lines}, {text}.csv]")
    assert [problem.m for problem in problems(config)] == [1, 2, 3]
    assert [config.name, *(name for entry in config.problems for name in entry.names)] == [text] * 3


def test_yaml_1_1_traps(read):
    config = read("name: no\nproblems: {m: 010, n: 1e3, k: 1, relu: off, bias: none}")
    assert config.name == "no"
    assert problems(config) == [Problem(m=10, n=1000, k=1)]


def test_every_field_and_knob_can_be_set(read):
    first = {"dtype": "int8", "out_dtype": "bf16", "layout_a": "col", "layout_b": "col"}
    first |= {"lda": 32, "ldb": 40, "ldc": 80, "batch": 2, "bias": "fp32", "scale": "channel"}
    first |= {"scale_dtype": "bf16", "token_scale": True, "relu": True, "triangle": "upper"}
    second = {"groups": 4, "layout_c": "nz", "accumulate": "max", "group_list": "counts"}
    second |= {"weight_list": True, "live_rows": 9, "active_groups": 3, "imbalance": 1.5}
    third = {"batch": 2, "interleave_a": 40, "interleave_c": 64, "batch_invariant": True}
    third |= {"dtype": "fp32", "precision": "hf32"}
    fourth = {"k": 64, "weight_dtype": "int8", "scale_k": 32, "weight_offset": True}
    fourth |= {"swiglu": True, "swiglu_limit": 7.5, "token_quant": True}
    given = [{"m": 16, "n": 64, "k": 32} | keys for keys in (first, second, third, fourth)]
    names = {field.name for field in fields(Problem)}
    assert {name for keys in given for name in keys} == names

    values = {name: max(knob.low, 1) for name, knob in KNOBS.items()}
    config = read(f"problems: {given}\nspace: {values}")
    assert problems(config) == [Problem(**keys) for keys in given]
    assert config.space == {name: [value] for name, value in values.items()}


def test_batch_invariance_may_be_asked_for_all_problems_at_once(read):
    lines = "problems: [{m: 1, n: 8, k: 8}, {m: 2, n: 8, k: 8, batch_invariant: no}]"
    found = problems(read(f"batch_invariant: yes\n{lines}"))
    assert [problem.batch_invariant for problem in found] == [True, False]


def test_masks_by_name(read):
    config = read(ONE + "space: {rule_mask: [peel_init, split_tails|unit_flag, [1, unroll_l0]]}")
    assert config.space == {"rule_mask": [2, 33, 5]}


def test_anchors_may_be_gathered_under_any_key(read):
    text = "defaults:\n  small: &small {n: 64, k: 32}\nproblems: [{<<: *small, m: 16}]"
    assert problems(read(text)) == problems(read(ONE))


def test_anchors_and_merge_keys(read):
    config = read("""
        weights: &weights {dtype: int8, N: 64, k: 32}
        x-sizes: {decode: &decode [1, 2], unused: &unused 3}
        problems:
          - {<<: *weights, m: *decode}
          - {n: 128, <<: [{k: 64}, *weights], m: 4}
    """)
    shapes = [(p.m, p.n, p.k, p.dtype) for p in problems(config)]
    assert shapes == [(1, 64, 32, "int8"), (2, 64, 32, "int8"), (4, 128, 64, "int8")]


def test_a_repeated_problem_adds_its_counts(read):
    config = read("""
        problems:
          - {name: q, m: [1, 2], n: 8, k: 8, count: 3}
          - {name: o, m: 1, n: 8, k: 8, dtype: half}
    """)
    assert [(e.problem.m, e.weight, e.names) for e in config.problems] == [
        (1, 4, ("q", "o")),
        (2, 3, ("q",)),
    ]


def test_a_users_kernel_takes_any_space(read, tmp_path):
    (tmp_path / "mine.py").touch()
    config = read(
        ONE + "kernel: mine.py:gemm\nl2: Warm\nspace:\n"
        "  BLOCK_M: [010, 32]\n  multibuffer: [on, off]\n  mask: 0x1ff\n"
        "  mode: [fast, '1.10', \"0x10\", 'no', null, 1e-3, 1, true]\n  slots: [{l1: 2}, [1, 2]]\n"
    )
    assert (config.kernel.file, config.kernel.function) == (str(tmp_path / "mine.py"), "gemm")
    assert config.l2 == "warm"
    assert repr(config.space) == repr(
        {
            "BLOCK_M": [10, 32],
            "multibuffer": [True, False],
            "mask": [511],
            "mode": ["fast", "1.10", "0x10", "no", None, 0.001, 1, True],
            "slots": [{"l1": 2}, [1, 2]],
        }
    )


BOMB = "x-0: &a0 [1, 1]\n" + "".join(f"x-{i}: &a{i} [*a{i - 1}, *a{i - 1}]\n" for i in range(1, 30))
DEEP_BY_ALIAS = "x-0: &a0 1\n" + "".join(f"x-{i}: &a{i} [*a{i - 1}]\n" for i in range(1, 40))
MANY = list(range(1, 1001))
FAULTS = {
    ONE + "serach: {trials: 3}": ":2: unknown key 'serach'; did you mean 'search'",
    ONE + "serach: &s {trials: 3}": "did you mean 'search'",
    ONE + "search:\n  trails: 3": ":3: unknown key 'trails' in search; did you mean 'trials'",
    ONE + "space: {blok_m: 16}": "did you mean 'block_m'",
    ONE + "chip: Ascend910B5": ":2: chip: unknown chip 'Ascend910B5'; did you mean 'Ascend910B",
    ONE + "backend: emulater": "backend: .* did you mean 'emulator'",
    ONE + "backend: torch": "needs `kernel",
    ONE + "kernel: gone.py:gemm": "kernel: there is no file .*gone.py",
    ONE + "kernel: gemm": "expected file.py:function",
    ONE + "search: {trials: many}": "trials: expected a whole number, got 'many'",
    ONE + "search: {trials: 0}": "trials: 0 is outside",
    ONE + "search: {seconds: nan}": "seconds: expected a positive number",
    "shapes: mine.CSV": "a file of shapes is given as",
    "problems: [[16, 64, 32]]": "expected keys and values, as in",
    ONE + "unused: {a: &a 1}": "unknown key 'unused'",
    ONE + "search: 32": "search: expected keys and values",
    ONE + "space: {block_m: []}": "block_m: the list is empty",
    ONE + "space: {block_m: [16, null]}": "block_m: expected one value, got nothing",
    ONE + "space: {rule_mask: [peel]}": "did you mean 'peel_init'",
    ONE + "space:\n  block_m: 16\n  block_M: 32": ":4: duplicate key 'block_M': line 3 has",
    ONE + ONE: ":2: duplicate key 'problems'",
    ONE + "---\n" + ONE: "one YAML document",
    ONE + "name: !!python/object:os.system x": "tag .* is not supported",
    ONE + "search:\n\ttrials: 3": "not tabs",
    "name\N{FULLWIDTH COLON}a\n" + ONE: "line 1 has a FULLWIDTH COLON",
    ONE + "name: a\0b": "not valid YAML",
    ONE + "x-a: &a [*a]": r"\*a comes before",
    "problems:\n- m: 1\n  n: 1\n  k: 1\n  dtype: fp61": ":5: dtype: .* did you mean 'fp16'",
    "problems: {m: 1, n: 1, k: 1, dtpye: int8}": "did you mean 'dtype'",
    "problems: {m: true, n: 1, k: 1}": "m: expected a whole number",
    "problems: {m: 1.000, n: 1, k: 1}": "m: expected a whole number, got '1.000'",
    "problems: {m: 1:30, n: 1, k: 1}": "m: expected a whole number",
    "problems: {m: [4,096], n: 1, k: 1}": "split at its comma",
    "problems: {m: 1, n: 1, k: [14,336]}": "write 14336 or 14, 336",
    "problems: {m: 1, n: [512, 5,120], k: 1}": "5,120 may be one number or two",
    "problems: {m: 1, n: 14,336, k: 1}": "a number without a comma",
    "problems: {m: 1\uff0c2\uff0cn: 1, k: 1}": "full-width punctuation",
    "problems: {m: 1, n: 1, k: [14\uff0c336]}": "write 14336 or 14, 336",
    "problems: {m: [4\uff0c096], n: 1, k: 1}": "split at its comma",
    "# \uff0c\nproblems: " + "[" * 10**6: "nesting",
    "problems: {m: 1, n: 1, k: 1, name: qkv\uff0cdtype\uff1aint8}": "key dtype.*full-width",
    "problems: {m: 1, n: 1, k: [4096,14,336]}": "write 14336 or 14, 336",
    "problems: {m: 1, n: 1, k: 1, relu}": "relu: it has no value",
    "problems: {m: 1, n: 1, k: 1, name: qkv dtype:int8}": "seems to hold the key dtype",
    ONE + "constraints: block_m == 16 or 32": "write x == 1 or x == 2",
    ONE + "constraints: block_m == 32 & block_n == 16": "write `and` or `or`",
    ONE + "constraints: block_m == '16'": "it is a number",
    "problems: {m: 1, n: 1}": "has no k",
    "problems: {m: 1, n: 1, k: 1, dtype: int8, out_dtype: fp16}": "Supported: A and B",
    "problems: {m: 1, n: 1, k: 1, dtype: fp16, out_dtype: int32}": "Supported: A and B",
    "problems: {m: 1, n: 1, k: 1, dtype: [int8, fp16]}": "Supported: A and B",
    "problems: {m: 1, n: 1, k: 1, dtype: int8, dtype_b: fp16}": "Supported: A and B",
    "problems: []": "the list is empty",
    "name: x": "problems: none is listed",
    "- 1": "expected keys and values",
    "# nothing": "the file is empty",
    "problems: {m: 1e6, n: 1e6, k: 1}": "over the limit of 64 GiB",
    "chip: 910B4\nproblems: {m: 150000, n: 150000, k: 1}": "over the limit of 32 GiB",
    f"problems: {{m: {MANY}, n: {MANY}, k: {MANY}}}": "limit of 10,000 problems",
    ONE + f"space: {{block_m: {MANY * 5}}}": "limit of 4,096 values",
    ONE + "#" * 2**21: "limit of 2 MiB",
    ONE + "name: " + "9" * 5000: "limit of 4096 characters",
    "problems: " + "[" * 40 + "]" * 40: "limit of 32 levels",
    "problems: " + "[" * 100_000: "nesting",
    ONE + DEEP_BY_ALIAS: "limit of 32 levels",
    ONE + BOMB: "limit of 200,000 values",
}


@pytest.mark.parametrize(("text", "message"), FAULTS.items(), ids=range(len(FAULTS)))
def test_a_fault_names_its_file_and_cause(read, text, message):
    with pytest.raises(ValueError, match=rf"job\.yaml.*{message}"):
        read(text)


def test_reading_imports_nothing_slow(tmp_path):
    (tmp_path / "job.yaml").write_text(ONE + "chip: 910")
    command = [sys.executable, "-X", "importtime", "-m", "autotune", "search", "job.yaml"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert done.returncode == 2
    assert "error: job.yaml:2: chip" in done.stderr
    assert "yaml" in loaded
    assert not loaded & {"numpy", "optuna", "mlflow", "tvm", "torch", "sklearn"}


@pytest.mark.parametrize(
    ("filters", "sizes"),
    [
        ([], [1, 16, 32]),
        (["QKV*"], [1, 16]),
        (["16x8x*"], [16]),
        (["dtype=half"], [32]),
        (["qkv_proj, m=0x10", "relu=on"], [16, 32]),
    ],
)
def test_select(read, filters, sizes):
    config = read("""
        problems:
          - {name: qkv_proj, m: [1, 16], n: 8, k: 8, dtype: int8}
          - {m: 32, n: 8, k: 8, relu: true}
    """)
    assert [problem.m for problem in problems(select(config, filters))] == sizes
    with pytest.raises(ValueError, match=r"no problem of job matches 'down'.*qkv_proj"):
        select(config, [*filters, "down"])


def test_a_misspelt_key_is_refused_though_its_value_is_an_alias(read):
    with pytest.raises(ValueError, match="did you mean 'search'"):
        read(ONE + "x-s: &s {trials: 4}\nserach: *s")


def test_an_anchor_may_be_defined_again(read):
    config = read("x-a: &a 8\nx-b: &a 16\nproblems: {m: *a, n: *a, k: *a}")
    assert problems(config) == [Problem(m=16, n=16, k=16)]


def test_the_config_offers_each_sampler():
    assert set(options_of(SearchOptions)["sampler"].spellings) == set(SAMPLERS)

"""The Ascend profiler's tables as configs, and the totals of a step."""

import csv
import json
from dataclasses import replace

import pytest

from autotune import Problem
from autotune.config import load
from tests.cli.running import run
from tests.report.reading import read_page, rows, sections, text

LOOKS = ["Input Shapes", "Input Data Types", "Input Formats", "Output Shapes", "Output Data Types"]
HEADERS = {
    "kernel_details": ["Name", "Type", "Start Time(us)", "Duration(us)", *LOOKS],
    "op_summary": ["Op Name", "OP Type", "Task Start Time(us)", "Task Duration(us)", *LOOKS],
}
LINEAR = Problem(m=12, n=48, k=64, dtype="bf16", layout_b="col")
W8A8 = replace(LINEAR, dtype="int8", layout_b="nz", scale="channel")
EXPERTS = replace(LINEAR, m=96, layout_b="row", groups=4, group_list="counts")
INT8_EXPERTS = replace(W8A8, m=96, n=128, groups=4, token_scale=True)
# Each is a type, inputs as shape:type:format, and an output.
CALLS = {
    "MatMulV2 12,64:DT_BF16 48,64:DT_BF16 12,48:DT_BF16": LINEAR,
    "MatMulV3 64,12:FLOAT16 64,48:FLOAT16 48:FLOAT 12,48:FLOAT16": Problem(
        m=12, n=48, k=64, layout_a="col", bias="fp32"
    ),
    "MatMulCommon 12,64:DT_BF16 4,3,16,16:DT_BF16:FRACTAL_NZ 12,48:DT_BF16": replace(
        LINEAR, layout_b="nz_col"
    ),
    "QuantBatchMatmulV3 12,64:INT8 2,4,16,32:INT8:FRACTAL_NZ 48:DT_BF16 :FLOAT :INT32 12:FLOAT "
    "12,48:DT_BF16": replace(W8A8, scale_dtype="bf16", token_scale=True),
    "QuantBatchMatmulV3 12,64:INT8 2,4,16,32:INT8:FRACTAL_NZ 48:UINT64 48:INT32 "
    "12,48:FLOAT16": replace(W8A8, out_dtype="fp16", scale_dtype="uint64", bias="int32"),
    "QuantBatchMatmulV3 12,64:INT8 64,48:INT8 48:FLOAT 12,48:INT32": Problem(
        m=12, n=48, k=64, dtype="int8"
    ),
    "WeightQuantBatchMatmulV2 12,64:DT_BF16 64,48:INT8 48:DT_BF16 48:DT_BF16 "
    "12,48:DT_BF16": replace(LINEAR, layout_b="row", weight_dtype="int8", weight_offset=True),
    "WeightQuantBatchMatmulV2 12,64:FLOAT16 64,48:INT8 48:FLOAT16 :FLOAT16 :FLOAT :FLOAT "
    "48:FLOAT16 12,48:FLOAT16": Problem(m=12, n=48, k=64, weight_dtype="int8", bias="fp16"),
    "QuantBatchMatmulV3 48,64:INT8 2,4,16,32:INT8:FRACTAL_NZ 48:FLOAT :FLOAT 48:FLOAT :FLOAT "
    "48,48:DT_BF16": replace(W8A8, m=48, bias="fp32"),
    "GroupedMatmul 96,64:DT_BF16 4,64,48:INT8 4,48:FLOAT :UINT64 :FLOAT 4,48:DT_BF16 4,48:DT_BF16 "
    "4:INT64 96,48:DT_BF16": replace(EXPERTS, weight_dtype="int8", weight_offset=True, bias="fp32"),
    "BatchMatMulV2 4,12,64:DT_BF16 4,64,48:DT_BF16 4,12,48:DT_BF16": replace(
        LINEAR, layout_b="row", batch=4
    ),
    "TransposeBatchMatMul 4,12,64:DT_BF16 4,64,48:DT_BF16 12,4,48:DT_BF16": replace(
        LINEAR, layout_b="row", batch=4, interleave_c=48
    ),
    "GroupedMatmul 96,64:DT_BF16 4,64,48:DT_BF16:NCL :FLOAT :UINT64 :FLOAT :FLOAT16 "
    ":FLOAT16 4:INT64 96,48:DT_BF16": EXPERTS,
    "GroupedMatmul 96,64:INT8 4,4,4,16,32:INT8:FRACTAL_NZ :INT32 4,128:DT_BF16 4:INT64 96:FLOAT "
    "96,128:DT_BF16": replace(INT8_EXPERTS, scale_dtype="bf16", group_list="counts"),
    "GroupedMatmulSwigluQuant 96,64:INT8 4,4,4,16,32:INT8:FRACTAL_NZ 4,128:FLOAT 96:FLOAT 4:INT64 "
    "96,64:INT8": replace(INT8_EXPERTS, out_dtype="int8", swiglu=True, token_quant=True),
    "GroupedMatmul 96,64:INT8 4,2,4,16,64:INT4:FRACTAL_NZ 4,128:FLOAT 4,1,128:UINT64 "
    "4:INT64 96:FLOAT 96,128:DT_BF16": replace(
        INT8_EXPERTS, weight_dtype="int4", scale_dtype="uint64", group_list="counts"
    ),
}
PLAIN, GROUPED = (next(call for call in CALLS if CALLS[call] == x) for x in (LINEAR, EXPERTS))


def profile(path, *launches, header="kernel_details", encoding="utf-8"):
    with path.open("w", encoding=encoding, newline="") as file:
        (writer := csv.writer(file)).writerow(HEADERS[header])
        for call, us in launches:
            kind, *inputs, output = call.split()
            cells = zip(*((*x.split(":"), "ND")[:3] for x in inputs), strict=True)
            (shapes, types, formats), (shape, dtype) = map(";".join, cells), output.split(":")
            looks = f'"{shapes}"', types, formats, f'"{shape}"', dtype
            writer.writerow([f"算子_{kind}", kind, "1.5\t", us, *looks])
    return path


@pytest.mark.parametrize(
    "saved", [{}, {"header": "op_summary", "encoding": "utf-16"}, {"encoding": "gbk"}]
)
def test_each_kind_of_call_is_its_problem(tmp_path, saved):
    config = load(profile(tmp_path / "p.csv", *((call, 2) for call in CALLS), **saved))
    assert {entry.problem for entry in config.problems} == set(CALLS.values())
    assert config.l2 == "served"


def test_what_was_assumed_and_what_was_left_out_are_said(tmp_path):
    path = profile(
        tmp_path / "p.csv",
        ("MatMulV2 12,64:DT_BF16 64,64:DT_BF16 12,64:DT_BF16", 50),
        ("RmsNorm 12,64:DT_BF16 12,64:DT_BF16", 30),
        ("MatMulV2 12,64:DOUBLE 64,48:DOUBLE 12,48:DOUBLE", 15),
        ("MatMulV2 N/A:N/A N/A:N/A", 5),
        ("Add 1:FLOAT 1:FLOAT", "N/A"),
    )
    said = run("init", tmp_path / "job.yaml", "--profile", path).output
    for part in ("take 50.0%", "RmsNorm 30.0%", "15.0%", "no shapes for it) 5.0%", "layout_b: col"):
        assert part in said and part in (tmp_path / "job.yaml").read_text()
    assert load(tmp_path / "job.yaml").problems == load(path).problems


@pytest.mark.parametrize(
    ("call", "doubt"),
    [
        ("TransposeBatchMatMul 4,4,64:DT_BF16 4,64,48:DT_BF16 4,4,48:DT_BF16", "not permuted"),
        ("QuantBatchMatmulV3 8,64:INT8 64,8:INT8 8:FLOAT 8:FLOAT 8,8:DT_BF16", "a token scale"),
    ],
)
def test_a_doubt_about_an_operand_is_said(tmp_path, call, doubt):
    assert doubt in load(profile(tmp_path / "p.csv", (call, 1))).notes[-1]


def test_merging_keeps_names_counts_and_times(tmp_path):
    parts = [profile(tmp_path / f"{n}.csv", *[(PLAIN, us)] * n) for n, us in ((1, 10), (3, 20))]
    (named := tmp_path / "a.yaml").write_text("problems: {name: 'q: k,v', m: 1, n: 2, k: 3}")
    run("merge", *parts, named, "-o", (both := tmp_path / "all.yaml"))
    assert [(e.names, e.weight, e.profiled_us) for e in load(both).problems] == [
        (("MatMulV2",), 4, 17.5),
        (("q: k,v",), 1, None),
    ]
    assert "q: k,v 1x2x3" in run("best", both).stdout


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: text.replace("Input Shapes", "Other"), "no column 'Input Shapes'"),
        (lambda text: text.replace("MatMulV2", "Add"), "no GEMM that can be tuned.*Add 100"),
        (lambda text: text + "x,MatMulV2\n", "p.csv:3: this row is cut short"),
        (lambda text: text + '"x,Add,1,1\n' + text, "not valid CSV"),
    ],
)
def test_a_damaged_profile_is_refused(tmp_path, damage, message):
    path = profile(tmp_path / "p.csv", (PLAIN, 1))
    path.write_text(damage(path.read_text()))
    with pytest.raises(ValueError, match=message):
        load(path)


def test_a_search_totals_each_step_beside_the_profile(tmp_path):
    path = profile(tmp_path / "p.csv", *[(PLAIN, 7), (GROUPED, 20)] * 3, (PLAIN, 7))
    done = run("search", path, "--trials", 1, "--chip", "910b4", "--workers", 1, "--json")
    found = json.loads(done.stdout)
    experts, linear = found["results"]
    assert (linear["chip"], linear["trials"], linear["profiled_us"]) == ("Ascend910B4", 1, 7)
    [step] = found["steps"]
    assert (step["step"], step["profiled_us"], step["library_us"]) == (12, 88, None)
    for key in ("time_us", "library_estimate_us", "roofline_us"):
        assert step[key] == pytest.approx(4 * linear[key] + 3 * experts[key])
    assert {each["name"] for each in step["most_to_gain"]} == {"12x48x64", "96x48x64"}
    assert "library in profile us" in done.stderr and "Totals by step" in done.stderr

    # Another config that shares a shape leaves this one's totals alone.
    other = {"l2": "served", "chip": "910B4", "problems": [LINEAR.to_dict() | {"m": [12, 13]}]}
    (tmp_path / "other.yaml").write_text(json.dumps(other))
    run("search", tmp_path / "other.yaml", "--trials", 1, "--only", "m=12", "--workers", 1)
    chapters = {text(each.find(".//h1")): each for each in sections(read_page(), "search")}
    assert rows(chapters["p"], "totals-by-step")[1][:3] == [
        "12",
        "2 of 2",
        f"{step['time_us']:.2f}",
    ]
    assert "1 of 2 problems" in text(chapters["other"])

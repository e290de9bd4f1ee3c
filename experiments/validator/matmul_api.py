"""Checks examples/matmul_api_gemm.cpp over types, layouts, bias and scales.

python -m experiments.validator.matmul_api HEADERS [WORD]

HEADERS is an asc-devkit checkout, or the folder asc of CANN. WORD picks the cases that hold it.
"""

import json
import subprocess
import sys

from experiments import ROOT

KERNEL = ROOT / "examples" / "matmul_api_gemm.cpp"
RAGGED, WHOLE = "--m 300 --n 523 --k 1001", "--m 304 --n 544 --k 1024"
INT8 = "--dtype int8 -DDTYPE_IN=int8_t"
SUMS, SCALED = f"{INT8} -DDTYPE_OUT=int32_t", f"{INT8} --scale-dtype uint64"
BF16 = "--dtype bf16 -DDTYPE_IN=bfloat16_t -DDTYPE_OUT=bfloat16_t"
CASES = (
    f"{RAGGED} --dtype fp16",
    f"{RAGGED} --dtype fp16 -DCONFIG=CFG_NORM",
    f"{RAGGED} --dtype fp16 --layout-a col --layout-b col -DTRANSPOSE_A=1 -DTRANSPOSE_B=1",
    f"{RAGGED} {BF16} --bias fp32 -DDTYPE_BIAS=float",
    f"{RAGGED} --dtype fp16 --bias fp16 -DDTYPE_BIAS=half",
    f"{RAGGED} --dtype fp32 -DDTYPE_IN=float -DDTYPE_OUT=float",
    f"{RAGGED} {SUMS}",
    f"{RAGGED} {SUMS} --layout-b col -DTRANSPOSE_B=1 --bias int32 -DDTYPE_BIAS=int32_t",
    f"{RAGGED} {SCALED} --scale tensor -DSCALE=TENSOR",
    f"{RAGGED} {SCALED} --scale channel -DSCALE=CHANNEL --bias int32 -DDTYPE_BIAS=int32_t",
    f"{RAGGED} {SCALED} --scale channel -DSCALE=CHANNEL --out-dtype int8 -DDTYPE_OUT=int8_t",
    f"{WHOLE} --dtype fp16 --layout-b nz -DFORMAT_B=NZ",
    f"{WHOLE} {SUMS} --layout-b nz_col -DFORMAT_B=NZ -DTRANSPOSE_B=1",
    f"{WHOLE} --dtype fp16 --layout-c nz -DFORMAT_C=NZ",
    "--m 1 --n 523 --k 1001 --dtype fp16",
)


def main(headers: str, word: str = "") -> None:
    for case in (case for case in CASES if word in case):
        command = sys.executable, "-m", "autotune", "check", KERNEL, "-I", headers, "--json"
        done = subprocess.run([*command, *case.split()], stdout=subprocess.PIPE)
        result = json.loads(done.stdout)
        print(
            f"{case}\n    {result['status']}: {result['reason'] or result['time_us']}", flush=True
        )


if __name__ == "__main__":
    main(*sys.argv[1:])

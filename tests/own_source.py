"""A user's project: Ascend C with one knob, which reaches it through two headers."""

from pathlib import Path

PROBLEM = {"m": 20, "n": 32, "k": 64, "dtype": "fp16", "layout_b": "col"}

SMALL_GEMM = (
    (Path(__file__).parent / "emulator/small_gemm.cpp")
    .read_text()
    .replace("kStep = 32, ", "")
    .replace("using namespace", '#include "sizes.h"\nusing namespace')
)
# A step that is no multiple of 16 compiles, and is wrong.
_FILES = {
    "gemm.cpp": SMALL_GEMM,
    "lib/include/sizes.h": (
        '#include "../detail/step.h"\nconstexpr int N = AUTOTUNE_N, K = AUTOTUNE_K;\n'
    ),
    "lib/detail/step.h": 'constexpr int kStep = STEP;\nstatic_assert(STEP != 48, "not 48");\n',
}


def write_project(folder):
    for name, text in _FILES.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder

import os
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from autotune.emulator import build
from autotune.emulator.build import build_library
from autotune.emulator.kernel import Buffer, EmulatedKernel, Source
from autotune.errors import Failure, MachineError
from tests.emulator.harness import CHIP, as_buffer

SOURCE = Path(__file__).with_name("small_gemm.cpp").read_text()
N, K = 40, 70


def compiled(source=SOURCE):
    return EmulatedKernel(Source(source, "gemm.cpp", (), {"N": N, "K": K}, is_strict=False), CHIP)


def outlines(m):
    sizes = {"a": m * K, "b": N * K, "c": m * N}
    return [Buffer(name, 2 * n) for name, n in sizes.items()]


def is_right(kernel, m):
    rng = np.random.default_rng(m)
    a, b = (rng.integers(-3, 4, (rows, K)).astype(np.float16) for rows in (m, N))
    c = np.zeros((m, N), np.float16)
    kernel.run(m, [as_buffer("a", a), as_buffer("b", b), as_buffer("c", c)])
    return (c == a @ b.T).all()


def test_one_kernel_serves_threads_and_more_blocks_than_cores():
    with compiled() as kernel, ThreadPoolExecutor(4) as threads:
        assert all(threads.map(lambda m: is_right(kernel, m), range(1, 700, 37)))
        assert kernel.workspace_bytes(1) is None
        small, large = (kernel.trace(m, outlines(m)).estimate(CHIP).time_us for m in (16, 16000))
    assert 0 < small < large


def test_clang_compiles_kernels_too(monkeypatch):
    if not shutil.which("clang++"):
        pytest.skip("needs clang++")
    build.load_library()
    monkeypatch.setenv("CXX", "clang++")
    with compiled() as kernel:
        assert is_right(kernel, 33)
    with pytest.raises(Failure, match=r"^gemm\.cpp:\d+: Mmad"):
        compiled(SOURCE.replace("PipeBarrier<PIPE_M>();", "")).check(1, outlines(1))


@pytest.mark.parametrize("cpu", ["cortex-a72", "neoverse-n1"])  # without and with dot products
def test_the_host_specific_code_compiles_for_aarch64(cpu, monkeypatch):
    if not shutil.which("aarch64-linux-gnu-g++"):
        pytest.skip("needs aarch64-linux-gnu-g++")
    monkeypatch.setenv("CXX", "aarch64-linux-gnu-g++")
    flags = ["-std=c++17", f"-mcpu={cpu}", f"-I{build.INCLUDE_DIR}", "-S", "-o", "-"]
    assembly = build.run_compiler([*flags, build.SOURCE_DIR / "multiply.cpp"])
    assert ("sdot" in assembly) == (cpu == "neoverse-n1")


def test_rewriting_a_launch_keeps_line_numbers_and_comments():
    source = SOURCE.replace("gemm<<<", "// f<<<1, 2>>>(\n gemm\n<<<\n").replace(
        "return 0", "return __LINE__"
    )
    line = source[: source.index("__LINE__")].count("\n") + 1
    with pytest.raises(Failure, match=f"refused m = 5 with status {line}$"):
        compiled(source).check(5, outlines(5))


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("\nint x = ;", r"gemm\.cpp:2:"),
        ("int x;", "no extern .C. function named gemm_launch"),
        ('extern "C" int absent(); extern "C" int gemm_launch() { return absent(); }', "absent"),
    ],
)
def test_bad_text_is_a_compile_error(source, message):
    with pytest.raises(Failure, match=message):
        compiled(source)


def test_nothing_is_left_on_disk_or_in_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with compiled() as kernel:
        assert str(tmp_path) in Path("/proc/self/maps").read_text()
        assert not list(tmp_path.iterdir())
    assert str(tmp_path) not in Path("/proc/self/maps").read_text()
    with pytest.raises(ValueError, match="unloaded"):
        kernel.check(1, outlines(1))


def test_the_vendors_unanswered_flags_can_be_refused():
    kernel = EmulatedKernel(Source(SOURCE, defines={"N": N, "K": K}, is_strict=True), CHIP)
    with kernel, pytest.raises(Failure, match="MTE1_M id 0 can be set twice"):
        kernel.check(1, outlines(1))


def test_headers_in_the_current_folder_are_ignored(tmp_path, monkeypatch):
    (tmp_path / "kernel_operator.h").write_text("#error the vendor's own")
    monkeypatch.chdir(tmp_path)
    with compiled() as kernel:
        assert is_right(kernel, 5)


def test_values_cannot_be_computed_from_sizes_alone():
    with compiled() as kernel, pytest.raises(ValueError, match="needs data for a, b, c"):
        kernel.run(1, outlines(1))


def test_missing_compiler_is_named(monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    with pytest.raises(MachineError, match="'no-such-compiler' cannot be run"):
        build_library()


def test_processes_that_start_together_build_once(tmp_path):
    """One small source stands in for the library's, which take many seconds."""
    sources, log, wrapper = tmp_path / "src", tmp_path / "log", tmp_path / "cxx"
    sources.mkdir()
    (sources / "only.cpp").write_text("int only;")
    wrapper.write_text(f'#!/bin/sh\necho "$@" >> {log}\nexec c++ "$@"\n')
    wrapper.chmod(0o755)
    script = (
        "import pathlib, sys; from autotune.emulator import build;"
        "build.SOURCE_DIR = pathlib.Path(sys.argv[1]); print(build.build_library())"
    )
    env = os.environ | {"CXX": str(wrapper), "AUTOTUNE_BUILD_DIR": str(tmp_path / "für builds")}
    command = [sys.executable, "-c", script, sources]
    with ThreadPoolExecutor(3) as threads:
        printed = set(threads.map(lambda _: subprocess.check_output(command, env=env), range(3)))
    (library,) = printed
    assert Path(os.fsdecode(library.strip())).is_file()
    assert log.read_text().count("-shared") == 1


HALVES = """
using namespace AscendC;
template <int kCore = g_coreType> void Mark(GM_ADDR c, float value);
template <> void Mark<AIC>(GM_ADDR, float) {}
template <> void Mark<AIV>(GM_ADDR c, float value) {
    LocalTensor<float> ub(TPosition::VECCALC, 0, 8);
    GlobalTensor<float> gm;
    gm.SetGlobalBuffer((float*)c);
    Duplicate(ub, value, 8);
    PipeBarrier<PIPE_ALL>();
    DataCopy(gm[8 * GetBlockIdx()], ub, 8);
}
%s __global__ [aicore] void kernel(GM_ADDR c, float value) { %s; }
extern "C" int gemm_launch(void* stream, int64_t m, GM_ADDR c) {
    for (int i = 0; i < 2; ++i) kernel<<<2, 0, stream>>>(c + 128 * i, m + i);
    return 0;
}
"""


@pytest.mark.parametrize(
    ("attribute", "body", "cores"),
    [
        ("", "Mark(c, value)", 4),
        ("", "if ASCEND_IS_AIV Mark<AIV>(c, value)", 4),
        ("", "\n#ifdef __DAV_C220_VEC__\nMark<AIV>(c, value);\n#endif\n", 4),
        ("__mix__(1, 1)", "Mark(c, value)", 2),
        ("__vector__", "Mark(c, value)", 2),
        ("", "KERNEL_TASK_TYPE_DEFAULT(KERNEL_TYPE_AIV_ONLY); Mark<AIV>(c, value)", 2),
        ("__cube__", "Mark(c, value)", 0),
    ],
)
def test_each_kind_of_core_runs_its_own_half(attribute, body, cores):
    c = np.zeros((2, 4, 8), np.float32)
    with compiled(HALVES % (attribute, body)) as kernel:
        kernel.run(5, [as_buffer("c", c)])
    assert c[:, :, 0].tolist() == [[value] * cores + [0] * (4 - cores) for value in (5, 6)]


def test_an_empty_vector_half_costs_no_time():
    undeclared = SOURCE.replace(
        "KERNEL_TASK_TYPE_DEFAULT(KERNEL_TYPE_AIC_ONLY);", "if (g_coreType == AIV) return;"
    )
    kernels = map(compiled, (SOURCE, undeclared))
    plain, inferred = (each.trace(64, outlines(64)).estimate(CHIP).time_us for each in kernels)
    assert inferred == pytest.approx(plain, rel=0.01)


def test_a_division_by_zero_goes_on_as_on_a_card():
    sums = " + ".join(f"{t}(m) % {t}(m - 9) + {t}(m) / zeros[m]" for t in ("int", "uint64_t"))
    text = f'int zeros[99]; extern "C" int gemm_launch(void*, long m) {{ return {sums}; }}'
    kernel = compiled(f'{text} extern "C" long gemm_workspace_bytes(long m) {{ return {sums}; }}')
    assert kernel.workspace_bytes(9) == 18
    with pytest.raises(Failure, match=r"with status 18$"):
        kernel.check(9, [])


@pytest.mark.parametrize(
    "fault", ["*(volatile int*)8 = 0", "gemm(a, b, c, m)", "__builtin_abort()", "__builtin_trap()"]
)
def test_a_crash_gives_its_line(fault):
    place = "GlobalTensor<half> gm_a"
    line = SOURCE[: SOURCE.index(place)].count("\n") + 1
    with pytest.raises(Failure, match="the kernel crashed") as raised:
        compiled(SOURCE.replace(place, f"{fault}; {place}")).check(1, outlines(1))
    assert raised.value.status == "crash"
    # A stack can overflow anywhere in the function that calls itself.
    lines = range(line - 2, line + 1) if "gemm" in fault else [line]
    assert raised.value.reason.startswith(tuple(f"gemm.cpp:{each}:" for each in lines))


@pytest.mark.parametrize(
    ("parameters", "rows", "has_fixed_m"),
    [
        ("uint8_t* X_handle, uint8_t* W_handle, uint8_t* Y_handle", "33", True),
        ("uint8_t* B_handle, uint8_t* C_handle, uint8_t* A_handle, int64_t M", "M", False),
    ],
)
def test_tilelangs_entry_point_is_called(parameters, rows, has_fixed_m):
    tensors = ", ".join(f"{name}_handle" for name in ("XWY" if has_fixed_m else "ABC"))
    source = f"""{SOURCE[: SOURCE.index('extern "C" int')]}
        #include "acl/acl.h"
        extern "C" void call({parameters}, aclrtStream stream) {{
            gemm<<<3, nullptr, stream>>>({tensors}, {rows});
        }}"""
    with compiled(source) as kernel:
        assert is_right(kernel, 33)
        assert kernel.has_fixed_m == has_fixed_m
        with pytest.raises(Failure, match="call takes 3 tensors, and the problem has a, b"):
            kernel.check(33, outlines(33)[:2])


def test_headers_are_precompiled_once_they_come_again_and_an_edit_shows(tmp_path, monkeypatch):
    build.load_library()
    monkeypatch.setenv("AUTOTUNE_BUILD_DIR", str(tmp_path))
    text = (
        '#include "status.h"\n\nextern "C" int gemm_launch() { return STATUS + kMore + __LINE__; }'
    )
    for knob, more, precompiled in [(10, 100, 0), (20, 100, 1), (30, 100, 1), (30, 200, 1)]:
        (tmp_path / "status.h").write_text(f"constexpr int kMore = {more};")
        kernel = EmulatedKernel(Source(text, "k.cpp", [tmp_path], {"STATUS": knob}), CHIP)
        with kernel, pytest.raises(Failure, match=f"with status {knob + more + 3}$"):
            kernel.check(1, [])
        assert len(list(tmp_path.rglob("*.gch"))) == precompiled

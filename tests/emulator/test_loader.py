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
    return EmulatedKernel(
        Source(source, "gemm.cpp", (), {"N": N, "K": K}, flags_need_replies=False), CHIP
    )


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
    kernel = EmulatedKernel(Source(SOURCE, defines={"N": N, "K": K}, flags_need_replies=True), CHIP)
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

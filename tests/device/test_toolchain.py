import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from autotune.errors import Failure, MachineError
from autotune.runner.job import Target
from autotune.runner.worker import compile_binary
from autotune.runtime import bisheng
from autotune.runtime.toolchain import find_cann

TEXT = 'extern "C" int gemm_launch(void* stream, int64_t m, uint8_t* a) { k<<<1>>>(a); }'
TARGET = Target("npu", "Ascend910B3", "8.5.0")


@pytest.fixture
def root(cann_environment, tmp_path, monkeypatch):
    """An install of this test's own, to break."""
    root = shutil.copytree(cann_environment["ASCEND_HOME_PATH"], tmp_path / "my cann")
    (root / "compiled.log").write_text("")
    monkeypatch.setenv("ASCEND_HOME_PATH", str(root))
    monkeypatch.delenv("AUTOTUNE_BUILD_DIR")
    return root


def set_version(root, version):
    [info] = root.glob("*/ascend_toolkit_install.info")
    info.write_text(f"package_name=toolkit\r\ninnerversion=V1\r\nversion={version}\r\n")


def compilations(root):
    return len((root / "compiled.log").read_text().splitlines())


@pytest.mark.parametrize("version", ["8.3.RC1", "8.3.RC1.alpha003", "8.5.0", "9.1.0-beta.1"])
def test_supported_versions_are_found(root, version):
    set_version(root, version)
    cann = bisheng.require_cann()
    assert (cann.version, cann.bisheng) == (version, f"{root}/bin/bisheng")


@pytest.mark.parametrize("version", ["8.2.RC1", "7.0.0", "10.0.0", "master"])
def test_other_versions_are_refused(root, version):
    set_version(root, version)
    with pytest.raises(ValueError, match=f"is CANN {version}, and 8.3 to 9.x is needed"):
        bisheng.require_cann()


def test_the_compiler_is_found_where_cann_8_keeps_it(root):
    older = root / "compiler/ccec_compiler/bin"
    older.mkdir(parents=True)
    (root / "bin/bisheng").rename(older / "bisheng")
    assert find_cann().bisheng == f"{older}/bisheng"


def test_a_default_install_is_found_unless_another_is_selected(root, tmp_path, monkeypatch):
    (tmp_path / "Ascend").mkdir()
    (tmp_path / "Ascend/cann").symlink_to(root)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("ASCEND_HOME_PATH", str(tmp_path / "removed"))
    assert find_cann() is None
    monkeypatch.delenv("ASCEND_HOME_PATH")
    monkeypatch.delenv("ASCEND_TOOLKIT_HOME", raising=False)
    assert find_cann() is not None


def test_binaries_are_cached_by_text_flags_and_version(root, monkeypatch):
    with ThreadPoolExecutor(4) as threads:
        built = set(threads.map(bisheng.build, [TEXT] * 4))
    assert len(built) == compilations(root) == 1
    built.add(bisheng.build(TEXT + "\n"))
    set_version(root, "9.0.0")
    built.add(bisheng.build(TEXT))
    usual = bisheng.flags
    monkeypatch.setattr(bisheng, "flags", lambda cann: [*usual(cann), "-g"])
    built.add(bisheng.build(TEXT))
    assert len(built) == compilations(root) == 4


def test_the_binaries_unused_for_longest_are_dropped(root, monkeypatch):
    monkeypatch.setattr(bisheng, "KEPT_BINARIES", 2)
    used, unused = bisheng.build(TEXT), bisheng.build(TEXT + " ")
    mark = unused.with_suffix(".Ascend910B3.passed")
    mark.touch()
    os.utime(used, (1, 1))
    os.utime(unused, (2, 2))
    bisheng.build(TEXT)
    newest = bisheng.build(TEXT + "  ")
    assert set(used.parent.glob("*.so")) == {used, newest}
    assert not mark.exists()


def test_a_refused_text_is_the_variants_fault(root):
    with pytest.raises(Failure, match=r"kernel\.cpp:1:1: error") as caught:
        compile_binary(TEXT + "// standin: refuse", TARGET)
    assert caught.value.status == "compile_error"


def test_a_broken_toolchain_is_no_variants_fault(root, monkeypatch):
    usual = bisheng.flags
    with monkeypatch.context() as patch:
        patch.setattr(bisheng, "flags", lambda cann: [*usual(cann), "-march=native"])
        with pytest.raises(MachineError, match=r"(?s)even an empty kernel.*unknown argument"):
            compile_binary(TEXT, TARGET)
    set_version(root, "9.0.0")
    with pytest.raises(MachineError, match=r"has CANN 9\.0\.0, and the card 8\.5\.0"):
        compile_binary(TEXT, TARGET)
    (root / "bin/bisheng").unlink()
    monkeypatch.setenv("PATH", "")
    with pytest.raises(MachineError, match=r"no bisheng compiler.*set_env\.sh"):
        compile_binary(TEXT, TARGET)


def test_building_needs_only_the_standard_library(root):
    program = f"from autotune.runtime.bisheng import build; print(build({TEXT!r}))"
    checkout = Path(__file__).parents[2]
    built = subprocess.check_output([sys.executable, "-S", "-c", program], cwd=checkout, text=True)
    assert Path(built.strip()).is_file()

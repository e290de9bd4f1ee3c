"""What a config says of the user's own Ascend C, and which headers its version covers."""

import pytest

from autotune.config import load
from autotune.errors import UserError
from autotune.kernels import find_kernel
from tests.own_source import write_project

FUNCTIONS = "def text(*, M, N, K, step): ...\ndef tensors(a, b, c, m, n, k): ...\n"


@pytest.fixture
def read(tmp_path):
    (write_project(tmp_path) / "make.py").write_text(FUNCTIONS)

    def read(text):
        (tmp_path / "job.yaml").write_text(f"problems: {{m: 16, n: 32, k: 64}}\n{text}")
        return load(tmp_path / "job.yaml")

    return read


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("kernel: gemm.cpp\nspace: {TILE-N: 1}", "becomes a macro"),
        ("kernel: gemm.cpp\nspace: {AUTOTUNE_M: 1}", "becomes a macro"),
        ("kernel: gemm.cpp\nspace: {STEP: '1; int x'}", "a macro's value"),
        ('kernel: gemm.cpp\nspace: {STEP: "1\\n2"}', "a macro's value"),
        ("kernel: gemm.cpp\nspace: {STEP: [[1, 2]]}", "a macro's value"),
        ("kernel: gemm.cpp\ninclude: [lib, absent]", "there is no folder .*absent"),
        ("kernel: gemm.cpp\ninclude: $NO_SUCH_ROOT/include", "is that variable set"),
        ("kernel: gemm.cpp\nbackend: torch", "torch runs no Ascend C"),
        ("\nkernel: gemm.cpp:gemm", "name only the file"),
        ("\ninclude: lib", "needs `kernel` to be your own Ascend C"),
        ("kernel: make.py:tensors\ninclude: lib", "first parameters are m, n and k"),
        ("kernel: make.py:tensors\nbackend: emulator", "first parameters are m, n and k"),
        ("kernel: make.py:text\nspace: {K: 1}", "gets this from the problem"),
    ],
)
def test_a_mistake_names_its_line(read, text, message):
    with pytest.raises(UserError, match=rf"job\.yaml:3: .*{message}"):
        read(text)


def test_a_knob_that_nothing_reads_is_pointed_out(read):
    with pytest.warns(UserWarning, match=r"job\.yaml:4: STPE is nowhere in gemm\.cpp") as caught:
        read("kernel: gemm.cpp\ninclude: lib/include\nspace: {STEP: 16, STPE: 'Shape<1, 2>'}")
    assert len(caught) == 1


def test_the_signature_chooses_where_a_function_runs(read):
    kernels = (read(f"kernel: make.py:{name}").kernel for name in ("text", "tensors"))
    assert [kernel.backend("auto") for kernel in kernels] == ["auto", "torch"]


@pytest.mark.parametrize(
    "line",
    [
        '#include "x.h"',
        "  #  include<x.h>",
        '#if 0\n#include "lib/../x.h"\n#endif',
        '#define NAME "x.h"\n#include NAME',
        "#include TEXT(x.h)",
    ],
)
def test_the_version_covers_a_header_however_it_is_named(tmp_path, line):
    (tmp_path / "lib").mkdir()
    (tmp_path / "k.cce").write_text(line)

    def version(header):
        (tmp_path / "x.h").write_bytes(b'#include "x.h"' + header)
        return find_kernel("k.cce", tmp_path).version

    assert version(b"\nint x;\n") == version(b"\r\nint x;\r\n") != version(b"\nint y; // \xd6\xd0")


def test_a_functions_version_leaves_out_our_own_copies(read, home, monkeypatch):
    monkeypatch.delenv("AUTOTUNE_BUILD_DIR")
    kernel = read("kernel: make.py:text\ninclude: .").kernel
    assert kernel.headers.copied().startswith(str(home))
    assert read("kernel: make.py:text\ninclude: .").kernel.version == kernel.version


@pytest.mark.parametrize(
    ("edited", "is_covered"),
    [("parts/tiles.py", True), ("gemm.cpp", True), ("lib/detail/step.h", True), ("x.py", False)],
)
def test_a_functions_version_covers_what_its_text_comes_from(read, tmp_path, edited, is_covered):
    (tmp_path / "make.py").write_text(f"from parts import tiles\n{FUNCTIONS}")
    (tmp_path / "parts").mkdir()
    (tmp_path / "parts/tiles.py").write_text("import make\nTEXT = open('gemm.cpp').read()")
    before = read("kernel: make.py:text\ninclude: lib/include").kernel.version
    (tmp_path / edited).write_text("# edited")
    after = read("kernel: make.py:text\ninclude: lib/include").kernel.version
    assert (after != before) == is_covered


@pytest.mark.parametrize("folder", ["sdk", "sdk/include", "sdk/include/adv_api"])
def test_the_key_covers_the_vendors_matmul_behind_our_header(tmp_path, folder):
    top = tmp_path / "sdk/include/adv_api/matmul/matmul.h"
    top.parent.mkdir(parents=True)
    top.write_text('#include "../../../impl.h"')
    (tmp_path / "gemm.cpp").write_text('#include "lib/matmul_intf.h"')

    def version(text):
        (tmp_path / "sdk/impl.h").write_text(text)
        return find_kernel("gemm.cpp", tmp_path).including([folder]).version

    assert version("int a;") == version("int a;") != version("int b;")

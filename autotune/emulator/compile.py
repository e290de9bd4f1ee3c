"""From Ascend C to shared objects of the host, one for each kind of core that differs."""

import json
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from autotune.child import deadline
from autotune.emulator.build import (
    COMPILE_LIMIT_S,
    INCLUDE_DIR,
    compiler,
    precompiled,
    run_compiler,
)
from autotune.emulator.dialect import Entry, as_cpp, split_headers, tilelang_entry
from autotune.errors import Failure

_FLAGS = (
    *("-std=c++17", "-O0", "-w", "-Wno-narrowing", "-fPIC", "-pipe", f"-I{INCLUDE_DIR}"),
    *("-fno-exceptions", "-funwind-tables", "-fno-threadsafe-statics", "-fno-stack-protector"),
    "-fsanitize-coverage=trace-pc,trace-cmp",  # for src/timing/scalar_work.cpp
)
# Counting calls makes a trial a sixth dearer, and matters only under layers of templates.
_USES_A_LIBRARY = re.compile(r'#\s*include\s*["<](?!kernel_operator\.h)')
_OUR_HOOKS = "-Wl,--wrap=__cyg_profile_func_enter,--wrap=__cyg_profile_func_exit"  # not libc's
# With all other symbols local, kernels that use the same names cannot see each other's.
_EXPORTS = "{ global: gemm_launch; gemm_workspace_bytes; local: *; };"
_OUR_HEADER = '#include "kernel_operator.h"\n'
# bisheng compiles a text once for the cube cores and once for the vector cores.
_HALVES = {
    "cube": ("-D__DAV_CUBE__", "-D__DAV_C220_CUBE__"),
    "vector": ("-D__DAV_VEC__", "-D__DAV_C220_VEC__"),
}
_FOR_CLANG = re.compile(r"namespace (Catlass|matmul)\b")
_USE_CLANG = (
    "The vendor's templates need clang++. Install it, and leave CXX unset or name it there."
)
_NEEDS_PREPROCESSING = re.compile(r"g_coreType|__DAV_|__cube__|__vector__|__mix__")


@dataclass(frozen=True)
class Source:
    """Ascend C, with what its compiler needs. `name` is what messages call it."""

    text: str
    name: str = "kernel.cpp"
    include_dirs: Sequence[Path] = ()
    defines: Mapping[str, object] = field(default_factory=dict)
    is_strict: bool = True  # refuses the liberties that the vendor's own code takes
    keeps_going: bool = False  # after a hazard, which is then listed in the kernel's `hazards`

    @property
    def entry(self) -> Entry:
        return tilelang_entry(self.text)


@contextmanager
def binaries(source: Source, has_lines: bool = False) -> Iterator[list[Path]]:
    """For the cube cores, and then for the vector cores if their code differs."""
    with tempfile.TemporaryDirectory(prefix="autotune-") as scratch:
        with deadline(COMPILE_LIMIT_S, "compiling"):
            built = _Build(source, Path(scratch), has_lines).run()
        yield built


def first_line(binary: Path, addresses: Sequence[int]) -> str | None:
    """The innermost of these frames that is not in our headers, as "file:line"."""
    tool = run_compiler(["-print-prog-name=addr2line"]).strip()
    found = subprocess.run([tool, "-e", binary, *map(hex, addresses)], capture_output=True)
    places = re.findall(r"^(.+:[1-9]\d*)", found.stdout.decode(errors="replace"), re.MULTILINE)
    theirs = (place for place in places if not place.startswith(str(INCLUDE_DIR)))
    return next((place.removeprefix(f"{Path.cwd()}/") for place in theirs), None)


class _Build:
    def __init__(self, source: Source, scratch: Path, has_lines: bool) -> None:
        name = json.dumps(source.name, ensure_ascii=False)
        self._text = f"#line 1 {name}\n{source.text}\n{source.entry.launcher}"
        self._includes = [f"-I{folder}" for folder in source.include_dirs]
        self._defines = [f"-D{macro}={value}" for macro, value in source.defines.items()]
        self._scratch, self._flags = scratch, [*_FLAGS, *(["-gdwarf-4"] if has_lines else [])]
        self._flags += ["-finstrument-functions"] if _USES_A_LIBRARY.search(source.text) else []
        # bisheng is a clang, and the vendor's templates hold what g++ refuses.
        prefers_clang = self._includes and shutil.which("clang++")
        self._command = compiler("clang++") if prefers_clang else compiler()

    def run(self) -> list[Path]:
        # Generated kernels need no pass of their own, which would be a third of their time.
        if not self._includes and not _NEEDS_PREPROCESSING.search(self._text):
            return [self._compile("both", (_OUR_HEADER, self._text), self._defines)]
        _write(self._scratch / "source.cpp", self._text)
        with ThreadPoolExecutor(len(_HALVES)) as threads:
            texts = dict.fromkeys(threads.map(self._preprocess, _HALVES.values()))
            built = list(threads.map(self._compile, _HALVES, map(split_headers, texts)))
        # A difference in templates that nothing uses leaves the code the same.
        return built[: len({binary.read_bytes() for binary in built})]

    def _preprocess(self, macros: Sequence[str]) -> str:
        first = "-include", str(INCLUDE_DIR / "kernel_operator.h")  # CATLASS's headers expect it
        options = [*_FLAGS, *self._includes, *self._defines, *macros, *first]
        output = run_compiler([*options, "-E", self._scratch / "source.cpp"], self._command)
        return output.replace(str(self._scratch), "")  # or no two texts would share their headers

    def _compile(self, name: str, text: tuple[str, str], defines: Sequence[str] = ()) -> Path:
        headers, rest = text
        (folder := self._scratch / name).mkdir()
        header = precompiled(headers, self._command, self._flags)
        # From standard input, the text would find its headers in the current folder first.
        file = _write(folder / "k.cpp", as_cpp(rest if header else headers + rest))
        exports, binary = _write(folder / "exports", _EXPORTS), folder / "k.so"
        options = [*self._flags, *defines, *(["-include", str(header)] if header else [])]
        linking = "-shared", "-nodefaultlibs", "-Xlinker", f"--version-script={exports}"
        try:
            run_compiler([*options, *linking, _OUR_HOOKS, file, "-o", binary], self._command)
        except Failure as failure:
            if _FOR_CLANG.search(headers) and "clang" not in " ".join(self._command):
                raise Failure("compile_error", f"{failure}\n{_USE_CLANG}") from None
            raise
        return binary


def _write(file: Path, text: str) -> Path:
    file.write_text(text, "utf-8", "backslashreplace")
    return file

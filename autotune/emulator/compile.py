"""From Ascend C to shared objects of the host, one for each kind of core that differs."""

import json
import re
import subprocess
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from autotune.child import deadline
from autotune.emulator.build import COMPILE_LIMIT_S, INCLUDE_DIR, precompiled, run_compiler
from autotune.emulator.dialect import Entry, as_cpp, split_headers, tilelang_entry

_FLAGS = (
    *("-std=c++17", "-O0", "-w", "-Wno-narrowing", "-fPIC", "-pipe", f"-I{INCLUDE_DIR}"),
    *("-fno-exceptions", "-funwind-tables", "-fno-threadsafe-statics", "-fno-stack-protector"),
    "-fsanitize-coverage=trace-pc,trace-cmp",  # for src/timing/scalar_work.cpp
)
# With all other symbols local, kernels that use the same names cannot see each other's.
_EXPORTS = "{ global: gemm_launch; gemm_workspace_bytes; local: *; };"
_OUR_HEADER = '#include "kernel_operator.h"\n'
# bisheng compiles a text once for the cube cores and once for the vector cores.
_HALVES = (("-D__DAV_CUBE__", "-D__DAV_C220_CUBE__"), ("-D__DAV_VEC__", "-D__DAV_C220_VEC__"))
_NEEDS_PREPROCESSING = re.compile(r"g_coreType|__DAV_|__cube__|__vector__|__mix__")


@dataclass(frozen=True)
class Source:
    """Ascend C, with what its compiler needs. `name` is what messages call it."""

    text: str
    name: str = "kernel.cpp"
    include_dirs: Sequence[Path] = ()
    defines: Mapping[str, object] = field(default_factory=dict)
    flags_need_replies: bool = True  # the vendor's code repeats a set and its wait with no reply
    keeps_going: bool = False  # after a hazard, which is then listed in the kernel's `hazards`

    @property
    def entry(self) -> Entry:
        return tilelang_entry(self.text)


@contextmanager
def binaries(source: Source, has_lines: bool = False) -> Iterator[list[Path]]:
    """For the cube cores, and then for the vector cores if their code differs."""
    name = json.dumps(source.name, ensure_ascii=False)
    text = f"#line 1 {name}\n{source.text}\n{source.entry.launcher}"
    defines = [f"-D{macro}={value}" for macro, value in source.defines.items()]
    flags = [*_FLAGS, *(["-gdwarf-4"] if has_lines else [])]
    with tempfile.TemporaryDirectory(prefix="autotune-") as scratch:
        with deadline(COMPILE_LIMIT_S, "compiling"):
            if source.include_dirs or _NEEDS_PREPROCESSING.search(text):
                includes = [f"-I{folder}" for folder in source.include_dirs]
                built = _build_halves(Path(scratch), text, flags, [*includes, *defines])
            else:  # as generated kernels are, for which preprocessing would be a third of the time
                built = [_build(Path(scratch), _OUR_HEADER, text, flags, defines)]
        yield built


def first_line(binary: Path, addresses: Sequence[int]) -> str | None:
    """The innermost of these frames that is not in our headers, as "file:line"."""
    tool = run_compiler(["-print-prog-name=addr2line"]).strip()
    found = subprocess.run([tool, "-e", binary, *map(hex, addresses)], capture_output=True)
    places = re.findall(r"^(.+:[1-9]\d*)", found.stdout.decode(errors="replace"), re.MULTILINE)
    theirs = (place for place in places if not place.startswith(str(INCLUDE_DIR)))
    return next((place.removeprefix(f"{Path.cwd()}/") for place in theirs), None)


def _build_halves(scratch: Path, text: str, flags: list[str], options: list[str]) -> list[Path]:
    file = _write(scratch / "source.cpp", text)

    def preprocess(half: Sequence[str]) -> str:
        # CATLASS's headers expect ours to come first.
        first = "-include", INCLUDE_DIR / "kernel_operator.h"
        output = run_compiler([*_FLAGS, *options, *half, *first, "-E", file])
        return output.replace(str(scratch), "")  # or no two texts would have the same headers

    def build(index: int, expanded: str) -> Path:
        (folder := scratch / str(index)).mkdir()
        return _build(folder, *split_headers(expanded), flags, [])

    with ThreadPoolExecutor(len(_HALVES)) as threads:
        texts = dict.fromkeys(threads.map(preprocess, _HALVES))
        built = list(threads.map(build, range(len(texts)), texts))
    # A difference in templates that nothing uses leaves the code the same.
    return built[: len({binary.read_bytes() for binary in built})]


def _build(folder: Path, headers: str, rest: str, flags: list[str], defines: list[str]) -> Path:
    header = precompiled(headers, as_cpp, flags)
    # From standard input, the text would find its headers in the current folder first.
    file = _write(folder / "k.cpp", as_cpp(rest if header else headers + rest))
    exports = _write(folder / "exports", _EXPORTS)
    first = ["-include", header] if header else []
    linking = "-shared", "-nostdlib", "-Xlinker", f"--version-script={exports}"
    run_compiler([*flags, *defines, *first, *linking, file, "-o", folder / "k.so"])
    return folder / "k.so"


def _write(file: Path, text: str) -> Path:
    file.write_text(text, "utf-8", "backslashreplace")
    return file

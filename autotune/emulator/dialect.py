"""What Ascend C has that C++ lacks, rewritten so that every line keeps its number."""

import re
from typing import NamedTuple

from autotune.errors import Failure

# Comments and strings are matched too, so that what they quote is left alone.
_QUOTED = r"""//[^\n]*|/\*.*?\*/|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])'"""
# So are directives, and the uses of `%` that are not the plain operator. See remainder.h.
_REMAINDER = re.compile(_QUOTED + r"|#(?:\\\r?\n|[^\n])*|operator\s*%|%=|(%)", re.DOTALL)
_EXTENSIONS = re.compile(
    _QUOTED
    + r"""
    |(?P<place>\[\ *(?:host\ *,\ *)?aicore\ *\])
    |\bEMU_KERNEL\((?P<type>[^;{]*?)\)\s*EMU_END(?P<signature>[^;{]*)(?P<end>[;{])
    |(?<![\w:])(?P<kernel>[\w:]+\s*(?:<[^;{}]*?>\s*)?)<<<(?P<grid>[^;]*?)>>>(?P<arguments>[^;]*);""",
    re.DOTALL | re.VERBOSE,
)
_LINE_MARKER = re.compile(r'^# \d+ ".*"( [12])?[ \d]*$', re.MULTILINE)
_CODE = re.compile(r"^[ \t]*[^\s#]", re.MULTILINE)

_TILELANG_CALL = re.compile(r'extern\s+"C"\s+void\s+call\s*\(([^)]*),\s*aclrtStream\s+\w+\s*\)')
_TENSORS: tuple[str, ...] = (
    "a",
    "b",
    "c",
    "bias",
    "scale",
    "weight_offset",
    "token_scale",
    "assist",
)
_TENSORS += ("group_ends", "group_counts", "group_offsets", "out_scale", "workspace")
_SIZES = {"m": "m", "n": "AUTOTUNE_N", "k": "AUTOTUNE_K"}
_TILELANG_LAUNCHER = """#line 1 "the launcher of call"
extern "C" int gemm_launch(void* stream, int64_t m, %s) {
    call(%s, stream);
    return 0;
}
#ifdef WORKSPACE_BYTES
extern "C" int64_t gemm_workspace_bytes(int64_t) { return WORKSPACE_BYTES; }
#endif
"""


class Entry(NamedTuple):
    """How a text is launched. The defaults suit one that has its own `gemm_launch`."""

    launcher: str = ""  # the `gemm_launch` to append
    pointers: int | None = None
    has_fixed_m: bool = False


def as_cpp(text: str) -> str:
    text = _EXTENSIONS.sub(_rewritten, text)
    return _REMAINDER.sub(lambda match: "%emu::Counted()%" if match[1] else match[0], text)


def _rewritten(match: re.Match[str]) -> str:
    if match["kernel"]:
        return f"emu::launch({match['grid']}, [&] {{ {match['kernel']}{match['arguments']}; }});"
    if match["type"]:
        declared = f" emu::declare_kernel({match['type']}, emu::Site());"
        signature = _EXTENSIONS.sub(_rewritten, match["signature"])
        return signature + match["end"] + (declared if match["end"] == "{" else "")
    return "" if match["place"] else match[0]


def split_headers(preprocessed: str) -> tuple[str, str]:
    """The headers that come before the file's own first line of code, and the rest."""
    depth, previous, cut = 0, 0, 0
    for marker in _LINE_MARKER.finditer(preprocessed):
        if depth == 0 and _CODE.search(preprocessed, previous, marker.start()):
            break
        depth += {" 1": 1, " 2": -1}.get(marker[1], 0)
        previous = marker.end()
        if marker[1] == " 2" and depth == 0:
            cut, place = previous + 1, marker[0].rpartition('"')[0]
    return (preprocessed[:cut], f'{place}"\n{preprocessed[cut:]}') if cut else ("", preprocessed)


def tilelang_entry(text: str) -> Entry:
    """TileLang prints `call(tensors..., symbolic sizes..., stream)`."""
    if "gemm_launch" in text or not (call := _TILELANG_CALL.search(text)):
        return Entry()
    pointers, arguments = [], []
    for parameter in call[1].split(","):
        name = re.split(r"\W", parameter.strip())[-1]
        if "*" in parameter:
            pointers.append(name := f"{name.removesuffix('_handle')}_")
        elif name.lower() not in _SIZES:
            raise Failure("compile_error", f"call takes {name}; a symbolic size must be M, N or K")
        arguments.append(name if "*" in parameter else _SIZES[name.lower()])
    roles = {name: name.lower().rstrip("_0123456789") for name in pointers}
    if sorted(roles.values()) == sorted(
        {*roles.values()} & {*_TENSORS}
    ):  # else their order decides
        pointers.sort(key=lambda name: _TENSORS.index(roles[name]))
    parameters = ", ".join(f"uint8_t* {name}" for name in pointers)
    launcher = _TILELANG_LAUNCHER % (parameters, ", ".join(arguments))
    return Entry(launcher, len(pointers), "m" not in arguments)

"""The ways to break a generated kernel in one place. Each lists every place where it applies."""

import difflib
import re
from collections.abc import Callable, Iterator

Edit = Callable[[str], Iterator[str]]

_FLAG = re.compile(r"\b(?:CrossCore)?(Set|Wait)Flag(?:<(HardEvent::\w+)>|<[^>]*>)?\(([^;]*)\);")
_INDEX = r"\[([^\[\]]+)\]"
_ARGUMENT = r"(?:[^,()]|\((?:[^()]|\([^()]*\))*\))+"
_ELEMENTS = (1, 16, 32, 256, 512, -16, -256)  # most keep the address aligned


def _matches(pattern: str | re.Pattern[str], text: str) -> list[re.Match[str]]:
    """In the scheduler and the cores' programs, but not in comments or declarations of tensors."""
    start, end = text.index("class TileScheduler"), text.index("}  // namespace")
    return [
        match
        for match in re.compile(pattern).finditer(text, start, end)
        if not re.search(
            "//|auto |ReinterpretCast", text[text.rfind("\n", 0, match.start()) : match.start()]
        )
    ]


def _offsets(text: str) -> list[re.Match[str]]:
    """Indices, and what a core's functions are told of where they are along K."""
    passed = (rf"\b(?:Fetch[AB]+|MmadStep)\d*\((?!int64_t|bool)({_ARGUMENT})", r"Start = ([^;]+);")
    return [match for pattern in (_INDEX, *passed) for match in _matches(pattern, text)]


def _with(text: str, match: re.Match[str], new: str, group: int = 0) -> str:
    return text[: match.start(group)] + new + text[match.end(group) :]


def _block_end(text: str, opening: int) -> int:
    depth = 0
    for brace in re.compile("[{}]").finditer(text, opening):
        depth += 1 if brace[0] == "{" else -1
        if depth == 0:
            return brace.end()
    raise ValueError("unbalanced braces")


def drop_flag_pair(text: str) -> Iterator[str]:
    """A set with its wait, or every use of one event. Both leave the other flags balanced."""
    flags = _matches(_FLAG, text)
    for i, first in enumerate(flags):
        twins = (
            f for f in flags[i + 1 :] if f[1] != first[1] and f.group(2, 3) == first.group(2, 3)
        )
        if second := next(twins, None):
            yield _with(_with(text, second, ""), first, "")
    for event in dict.fromkeys(flag[2] for flag in flags):
        mutant = text
        for flag in reversed(flags):
            mutant = _with(mutant, flag, "") if flag[2] == event else mutant
        yield mutant


def drop_barrier(text: str) -> Iterator[str]:
    for match in _matches(r"PipeBarrier<\w+>\(\);", text):
        yield _with(text, match, "")


def halve_clearing(text: str) -> Iterator[str]:
    for match in _matches(r"(\w+ == 0) &&\s+(\w+ == 0)", text):
        yield _with(text, match, match[1])
        yield _with(text, match, match[2])


def reset_carried(text: str) -> Iterator[str]:
    """A counter starts again in each pass of a loop that it should be carried through."""
    for counter in _matches(r"(?m)^( +)int64_t (\w+) = ([^;,]+);", text):
        name, is_member = counter[2], len(counter[1]) == 4
        start = text.rfind("void Process", 0, counter.start()) if is_member else counter.end()
        for loop in re.compile(r"\bfor \([^{]*\{").finditer(
            text, start, text.find("\n    }", start)
        ):
            # A member may be used by the functions that the loop calls.
            used = rf"\b{name}\b" + "|Fetch|MmadStep" * is_member
            if re.search(used, text[loop.end() : _block_end(text, loop.end() - 1)]):
                yield _with(text, loop, f"{loop[0]} {name} = {counter[3]};")


def reset_offset(text: str) -> Iterator[str]:
    """An address forgets one of its terms, such as the outer loop's."""
    for index in _offsets(text):
        terms = re.split(r" \+\s+(?![^()]*\))", index[1])
        for i in range(len(terms)):
            yield _with(text, index, " + ".join(terms[:i] + terms[i + 1 :]) or "0", 1)


def reset_stride(text: str) -> Iterator[str]:
    """A copy or a store takes the tile's width for the matrix's row stride."""
    for call in _matches(
        rf"(?:MakeNd2NzParams\(|MakeFixpipeParams\({_ARGUMENT},)" + f"({_ARGUMENT})," * 3, text
    ):
        width = call[2] if call[0].startswith("MakeNd2NzParams") else call[1]
        yield _with(text, call, width, 3)


def shift_offset(text: str) -> Iterator[str]:
    for index in _offsets(text):
        for elements in _ELEMENTS:
            yield _with(text, index, f"{index[1]} + {elements}", 1)


def skip_tail(text: str) -> Iterator[str]:
    """A count rounds down, an edge loses its last element, or the short K step is left out."""
    for match in _matches(r"\+ (?:\d+|\w+ - 1)(?=\) / )", text):
        yield _with(text, match, "+ 0")
    for match in _matches(r"= Min\(", text):
        yield _with(text, match, "= -1 + Min(")
    for match in _matches(r"\{  // the short", text):
        yield text[: match.start()] + text[_block_end(text, match.start()) :]


def skip_tile(text: str) -> Iterator[str]:
    """The scheduler loses its last tile, or a loop its first or last pass."""
    for match in _matches(r"(?<!\.)\btiles = ", text):
        yield _with(text, match, "tiles = -1 + ")
    for loop in _matches(r"for \(int64_t \w+ = ([^;]+); \w+ < ([^;]+);", text):
        yield _with(text, loop, f"{loop[1]} + 1", 1)
        yield _with(text, loop, f"{loop[2]} - 1", 2)


def swap_slots(text: str) -> Iterator[str]:
    """One address or one flag takes the other slot of a pair."""
    for place in _offsets(text):
        for slot in re.compile(r"\w+(?:Slot|Stage)\d*|\w+ % 2\b").finditer(text, *place.span()):
            yield _with(text, slot, f"({slot[0]} ^ 1)")
    for flag in _matches(_FLAG, text):
        yield _with(text, flag, f"({flag[3]}) ^ 1", 3)


def drop_instruction(text: str) -> Iterator[str]:
    cube = "Fetch|DataCopy|LoadData|InitConstValue|Mmad|Fixpipe|SetAtomic"
    vector = "CopyIn|Add|Mul|Maxs|Mins|Cast|Brcb|Duplicate|Exp|Div|Abs|Axpy|Take|\\w+ReduceMax"
    for call in _matches(rf"(?<=  )(?:{cube}|{vector})\w*(?:<[^>]*>)?\([^;]*\);", text):
        yield _with(text, call, "")


EDITS: tuple[Edit, ...] = (
    drop_flag_pair,
    drop_barrier,
    halve_clearing,
    reset_carried,
    reset_offset,
    reset_stride,
    shift_offset,
    skip_tail,
    skip_tile,
    swap_slots,
    drop_instruction,
)


def difference(original: str, mutant: str) -> str:
    lines = difflib.unified_diff(original.splitlines(), mutant.splitlines(), n=0, lineterm="")
    return "\n".join(list(lines)[2:])

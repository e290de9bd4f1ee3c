"""One kind of core's program, with its memories, its rings of buffers and its named constants."""

import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import NamedTuple

from autotune.codegen.ir import Builder, Counter, Expr, Pair, at, integer, pure, symbol
from autotune.space import Chip
from autotune.space.tensor import BLOCK_BYTES, DType, round_up


class Memory(NamedTuple):
    name: str
    position: str  # as TPosition spells it
    alignment: int
    nbytes: int


L1 = Memory("l1", "A1", 32, Chip.l1_bytes)
L0A = Memory("l0a", "A2", 512, Chip.l0a_bytes)
L0B = Memory("l0b", "B2", 512, Chip.l0b_bytes)
L0C = Memory("l0c", "CO1", 1024, Chip.l0c_bytes)
BIAS_TABLE = Memory("table", "C2", 128, Chip.bias_table_bytes)
UB = Memory("ub", "VECCALC", 32, Chip.ub_bytes - Chip.ub_reserved_bytes)


class Ring(NamedTuple):
    """Slots that one pipe fills and another drains."""

    name: str
    slots: int
    writer: str  # pipes, as HardEvent spells them
    reader: str


class Constant(NamedTuple):
    name: str
    value: int
    comment: str
    var: Expr


class Core(Builder):
    """With its flags left out, what it builds is a right sequential program."""

    def __init__(self, is_cube: bool, constants: dict[str, Constant]) -> None:
        """The cores of one kernel share their `constants`."""
        super().__init__()
        self.is_cube, self.constants = is_cube, constants
        self.rings: dict[str, Ring] = {}
        self.memories: dict[Memory, int] = {}  # the bytes that it claims of each
        self.tensors: dict[str, tuple[str, Expr]] = {}  # each one's C++ type, and its value
        self.pointers: set[str] = set()
        self.counters: dict[str, tuple[Counter, int]] = {}  # each with its first value
        self._given: dict[str, tuple[Expr, int, int]] = {}
        self._ends: dict[Memory, int] = {}

    @property
    def bounds(self) -> dict[Expr, tuple[int, int]]:
        points = {each.var: (each.value, each.value) for each in self.constants.values()}
        return points | {var: (low, high) for var, low, high in self._given.values()}

    def given(self, name: str, low: int = 0, high: int = 2**60) -> Expr:
        """An integer that the C++ around the IR defines."""
        return low if low == high else self._given.setdefault(name, (integer(name), low, high))[0]

    def constant(self, name: str, value: Expr, comment: str = "") -> Expr:
        """`value` under a name. One that follows the run-time M stays an expression."""
        if not isinstance(value, int):
            return value
        known = self.constants.setdefault(name, Constant(name, int(value), comment, integer(name)))
        assert known.value == value, name
        return known.var

    def local(self, name: str, memory: Memory, dtype: DType, elements: int) -> Expr:
        start = round_up(self._ends.get(memory, 0), memory.alignment)
        end = self._ends[memory] = start + round_up(dtype.nbytes(elements), BLOCK_BYTES)
        assert end <= memory.nbytes, f"a legal schedule overfills {memory.name}"
        self.memories[memory] = max(self.memories.get(memory, 0), end)
        offset = start and self.constant(f"{upper(name)}_ADDRESS", start)
        return self.view(name, at(symbol(memory.name), offset), dtype)

    def view(self, name: str, tensor: Expr, dtype: DType) -> Expr:
        cast = pure(".", tensor, pure(f"ReinterpretCast<{dtype.c_type}>"))
        self.tensors[name] = f"LocalTensor<{dtype.c_type}>", cast
        return symbol(name)

    def reuse(self, memory: Memory) -> None:
        """Starts over in a memory whose buffers so far are no longer in use."""
        self._ends[memory] = 0

    def gm(self, pointer: str, dtype: DType) -> Expr:
        name, value = f"gm{pascal(pointer)}", symbol(pointer)
        self.pointers.add(pointer)
        made = pure(f"MakeGlobalTensor<{dtype.c_type}>", value)
        self.tensors[name] = f"GlobalTensor<{dtype.c_type}>", made
        return symbol(name)

    def copy(
        self, name: str, target: Expr, source: Expr, rows: Expr, nbytes: Expr, gaps: Pair = (0, 0)
    ) -> None:
        """Rows of any length between GM and UB, with the gaps after each in source and target."""
        self.call(name, target, source, pure("MakeCopyExtParams", rows, nbytes, *gaps))

    def counter(self, name: str, first: int = 0) -> Counter:
        """It lives as long as the core runs."""
        return self.counters.setdefault(name, (Counter(name), first))[0]

    def ring(self, name: str, slots: int, writer: str, reader: str) -> Ring:
        return self.rings.setdefault(name, Ring(name, slots, writer, reader))

    def write(self, ring: Ring, slot: Expr) -> AbstractContextManager[Expr]:
        return self.mark("write", ring.name, slot)

    def read(self, ring: Ring, slot: Expr) -> AbstractContextManager[Expr]:
        return self.mark("read", ring.name, slot)

    @contextmanager
    def stage(self, name: str, slots: int) -> Iterator[Expr]:
        """The next of `slots` slots. The count runs on across tiles: one that restarted would hand
        a prefetch the slot that is still being read."""
        if slots == 1:
            yield 0
            return
        counter = self.counter(f"{name}Stage")
        yield self.let(f"{name}Slot", counter.value % slots)
        self.add(counter.assign(counter.value + 1))


def pascal(name: str) -> str:
    return "".join(word[0].upper() + word[1:] for word in name.split("_"))


def camel(name: str) -> str:
    return name[0] + pascal(name)[1:]


def upper(name: str) -> str:
    """l1A becomes L1A, and ubTokenScale UB_TOKEN_SCALE."""
    return re.sub(r"(?<=[a-z\d])(?=[A-Z][a-z])", "_", name).upper()

"""On-chip buffers, and rings of them that one pipe fills and another drains."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field

from autotune.codegen.ir import Builder, Counter, Expr, Stmt, integer, symbol
from autotune.space.tensor import ITEM_BYTES, round_up

C_TYPES = {
    "int8": "int8_t",
    "fp16": "half",
    "bf16": "bfloat16_t",
    "fp32": "float",
    "int32": "int32_t",
    "uint16": "uint16_t",
    "uint32": "uint32_t",
    "uint64": "uint64_t",
    "int64": "int64_t",
}
POSITIONS = {"l1": "A1", "l0a": "A2", "l0b": "B2", "l0c": "CO1", "table": "C2", "ub": "VECCALC"}
ALIGNMENT = {"l1": 32, "l0a": 512, "l0b": 512, "l0c": 1024, "table": 128, "ub": 32}


@dataclass(frozen=True)
class Ring:
    name: str
    slots: int
    writer: str  # pipes, as HardEvent spells them
    reader: str


@dataclass
class Program:
    """What one kind of core runs. With its flags left out, `body` is a right sequential program."""

    body: Stmt
    rings: dict[str, Ring]
    declarations: list[str]
    bounds: dict[Expr, tuple[int, int]] = field(default_factory=dict)


class Core(Builder):
    """A builder that also owns one core's memories and rings."""

    def __init__(self) -> None:
        super().__init__()
        self.rings: dict[str, Ring] = {}
        self.bounds: dict[Expr, tuple[int, int]] = {}
        self._ends: dict[str, int] = {}
        self._sizes: dict[str, int] = {}
        self._tensors: dict[str, str] = {}
        self._turns: dict[str, Counter] = {}

    def program(self) -> Program:
        claims = [
            f"auto {memory} = Claim<TPosition::{POSITIONS[memory]}>(pipe, {size});"
            for memory, size in self._sizes.items()
        ]
        opening = ["TPipe pipe;", *claims, "pipe.Destroy();  // frees the flags that TPipe holds"]
        return Program(self.finish(), self.rings, [*opening, *self._tensors.values()], self.bounds)

    def given(self, name: str, low: int = 0, high: int = 2**60) -> Expr:
        """An integer that the C++ around the IR defines."""
        if low == high:
            return low
        var = integer(name)
        self.bounds[var] = (low, high)
        return var

    def local(self, name: str, memory: str, dtype: str, elements: int) -> Expr:
        start = round_up(self._ends.get(memory, 0), ALIGNMENT[memory])
        end = self._ends[memory] = start + round_up(elements * ITEM_BYTES[dtype], 32)
        self._sizes[memory] = max(self._sizes.get(memory, 0), end)
        return self.view(name, f"{memory}[{start}]" if start else memory, dtype)

    def view(self, name: str, tensor: str, dtype: str) -> Expr:
        self._tensors[name] = f"auto {name} = {tensor}.ReinterpretCast<{C_TYPES[dtype]}>();"
        return symbol(name)

    def reuse(self, memory: str) -> None:
        """Starts over in a memory whose buffers so far are no longer in use."""
        self._ends[memory] = 0

    def gm(self, pointer: str, dtype: str) -> Expr:
        name = f"gm{pointer[0].upper()}{pointer[1:]}"
        self._tensors[name] = f"auto {name} = Global<{C_TYPES[dtype]}>({pointer});"
        return symbol(name)

    def ring(self, name: str, slots: int, writer: str, reader: str) -> Ring:
        return self.rings.setdefault(name, Ring(name, slots, writer, reader))

    def write(self, ring: Ring, slot: Expr) -> AbstractContextManager[Expr]:
        return self.mark("write", ring.name, slot)

    def read(self, ring: Ring, slot: Expr) -> AbstractContextManager[Expr]:
        return self.mark("read", ring.name, slot)

    @contextmanager
    def turn(self, name: str, slots: int) -> Iterator[Expr]:
        """The next of `slots` slots. The count runs on across tiles: one that restarted would hand
        a prefetch the slot that is still being read."""
        if slots == 1:
            yield 0
            return
        if name not in self._turns:
            self._turns[name] = self.counter(f"{name}Turn")
        counter = self._turns[name]
        yield self.let(f"{name}Slot", counter.value % slots)
        self.add(counter.assign(counter.value + 1))

"""A second race detector, which reads recorder.cpp's log and shares no code with the emulator's.

Every instruction and every wait is one bit. What has surely ended is a set of such bits, and two
accesses to the same bytes conflict unless the later one's set holds the earlier one.
"""

import functools
import itertools
from collections import defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass, field

_PIPES, _CUBE, _ALL = range(7), 3, 7
_GLOBAL, _L0C = -1, 3
_READ, _WRITE = 0, 1

Call = tuple[str, tuple[int, ...]]


class Disorder(Exception):
    """A race, a wait that cannot end, or something left set."""


@functools.lru_cache(maxsize=4096)
def _byte_mask(length: int, count: int, stride: int) -> int:
    if count == 1:
        return (1 << length) - 1
    half = _byte_mask(length, count // 2, stride)
    return half | _byte_mask(length, count - count // 2, stride) << count // 2 * stride


@dataclass(eq=False)
class Footprint:
    use: int
    begin: int
    shape: tuple[int, int, int]
    end: int
    users: int = 0
    rivals: list["Footprint"] = field(default_factory=list)

    def meets(self, other: "Footprint") -> bool:
        low, high = sorted((self, other), key=lambda each: each.begin)
        return bool(_byte_mask(*low.shape) >> high.begin - low.begin & _byte_mask(*high.shape))


class Memory:
    def __init__(self) -> None:
        self._by_use: list[dict[tuple[int, ...], Footprint]] = [{}, {}, {}]

    def footprint(self, use: int, begin: int, length: int, count: int, stride: int) -> Footprint:
        key = begin, length, count, stride
        if key not in self._by_use[use]:
            new = Footprint(use, begin, key[1:], begin + (count - 1) * stride + length)
            self._by_use[use][key] = new
            # Reads commute with reads, and atomics with atomics.
            conflicting = (kind for i, kind in enumerate(self._by_use) if i != use or i == _WRITE)
            for old in itertools.chain.from_iterable(kind.values() for kind in conflicting):
                if old.begin < new.end and begin < old.end and new.meets(old):
                    new.rivals.append(old)
                    old.rivals.append(new)
        return self._by_use[use][key]


class Core:
    def __init__(self, launch: "Launch", block: int, is_vector: bool) -> None:
        self.launch, self.block, self.is_vector = launch, block, is_vector
        self.calls: deque[Call] = deque()
        self.inbox: dict[int, dict[Core, deque[int]]] = defaultdict(lambda: defaultdict(deque))
        self._known, self._issued = [0 for _ in _PIPES], [0 for _ in _PIPES]
        self._memories = defaultdict(Memory, {_GLOBAL: launch.memory})
        self._flags: dict[tuple[int, ...], int] = {}
        self._waits: dict[tuple[int, ...], int] = {}
        self._units: dict[int, tuple[bool, int]] = {}  # by fractal of L0C: is it full, after what
        self._large_mmads = self._pipe = self._bit = 0

    def advance(self) -> bool:
        """Runs until a cross-core wait blocks. False if it could do nothing."""
        before = len(self.calls)
        while self.calls and (self.calls[0][0] != "await" or self._senders(*self.calls[0][1])):
            word, numbers = self.calls.popleft()
            getattr(self, f"_{word}")(*numbers)
        return len(self.calls) < before

    def is_clean(self) -> bool:
        signals = (queue for senders in self.inbox.values() for queue in senders.values())
        full = (is_full for is_full, _ in self._units.values())
        return not (self.calls or self._flags or any(signals) or any(full))

    def _after(self, pipe: int) -> int:
        return self._known[pipe] | self._issued[pipe]

    def _learn_everywhere(self, ended: int) -> None:
        self._known = [known | ended for known in self._known]

    def _start(self, pipe: int, is_large_mmad: int = 0) -> None:
        self._pipe, self._bit = pipe, next(self.launch.bits)
        self._issued[pipe] |= self._bit
        self._large_mmads |= self._bit if is_large_mmad else 0

    def _touch(self, memory: int, use: int, begin: int, *shape: int) -> None:
        if min(shape[:2]) <= 0:
            return
        mine = self._memories[memory].footprint(use, begin, *shape)
        ordered = self._known[self._pipe]
        if memory == _L0C and self._pipe == _CUBE:
            ordered |= self._large_mmads
        for rival in mine.rivals:
            in_place = self._bit if rival.begin == begin else 0
            if rival.users & ~(ordered | in_place):
                raise Disorder(f"a race at byte {begin} of memory {memory}")
        mine.users |= self._bit

    def _set(self, source: int, target: int, number: int) -> None:
        flag = source, target, number
        if flag in self._flags or self._waits.get(flag, 0) & ~self._known[source]:
            raise Disorder(f"flag {flag} can be set twice")
        self._flags[flag] = self._after(source)

    def _wait(self, source: int, target: int, number: int) -> None:
        flag = source, target, number
        if flag not in self._flags:
            raise Disorder(f"flag {flag} is never set")
        self._waits[flag] = next(self.launch.bits)
        self._known[target] |= self._flags.pop(flag) | self._waits[flag]

    def _barrier(self, pipe: int) -> None:
        if pipe == _ALL:
            self._learn_everywhere(functools.reduce(int.__or__, map(self._after, _PIPES)))
        else:
            self._known[pipe] = self._after(pipe)

    def _pass_units(self, mode: int, first: int, rows: int, strips: int, pitch: int) -> None:
        wants_full = self._pipe != _CUBE
        fractals = [first + s * pitch + r for s in range(strips * bool(mode)) for r in range(rows)]
        for is_full, ended in {self._units.get(fractal, (False, 0)) for fractal in fractals}:
            if is_full != wants_full:
                raise Disorder("a unit flag never flips")
            self._known[self._pipe] |= ended
        if mode == 3:
            self._units |= dict.fromkeys(fractals, (not wants_full, self._after(self._pipe)))

    def _peers(self, mode: int) -> list["Core"]:
        """Mode 0 joins all cores of one kind, and mode 2 the two kinds in one block."""
        if mode == 0:
            return [core for core in self.launch.cores if core.is_vector == self.is_vector]
        block = (core for core in self.launch.cores if core.block == self.block)
        return [core for core in block if core.is_vector != self.is_vector]

    def _signal(self, mode: int, pipe: int, number: int) -> None:
        for core in self._peers(mode):
            core.inbox[number][self].append(self._after(pipe))

    def _senders(self, number: int) -> list["Core"]:
        """Those whose signals end this wait, once they have all come."""
        groups = (self._peers(mode) for mode in (2, 0))
        return next((g for g in groups if g and all(self.inbox[number][core] for core in g)), [])

    def _await(self, number: int) -> None:
        for core in self._senders(number):
            self._learn_everywhere(self.inbox[number][core].popleft())

    def _leak(self) -> None:
        raise Disorder("atomic mode is left on")


class Launch:
    def __init__(self, log: str) -> None:
        self.memory = Memory()
        self.bits: Iterator[int] = (1 << i for i in itertools.count())
        self.cores: list[Core] = []
        for word, *numbers in map(str.split, log.splitlines()):
            if word == "core":
                self.cores.append(Core(self, int(numbers[0]), int(numbers[1]) >= 0))
            else:
                self.cores[-1].calls.append((word, tuple(map(int, numbers))))


def check_order(log: str) -> None:
    """Raises Disorder unless every order that a card may choose gives the same result."""
    cores = Launch(log).cores
    while any([core.advance() for core in cores]):  # noqa: C419, since each core needs its turn
        pass
    if not all(core.is_clean() for core in cores):
        raise Disorder("a wait never ends, or a flag is left set")

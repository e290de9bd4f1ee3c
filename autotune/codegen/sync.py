"""All synchronisation is placed here, after the rules, from what the marks say each pipe does."""

from collections import Counter

from tvm import tirx

from autotune.codegen import ir
from autotune.codegen.ir import Expr, Stmt
from autotune.codegen.rings import Program, Ring
from autotune.codegen.tile import HANDOFF_SLOTS

# Below this many fractals the cube does not order two Mmads into one accumulator.
SMALL_MMAD = 10

# Cross-core flag ids. 0 to 3 serve the hand-off; 11 and up are SyncAll's.
MEETINGS = {"repacked": (4, 8), "summed": (5, 9)}  # cube <-> vector, and among all vector cores
ZEROED = 10  # among all cube cores
ALL_OF_A_KIND, OWN_CORES = 0, 2  # CrossCoreSetFlag's modes


class Flags:
    """One ring's flags: each slot is either `ready` to be read or `free` to be written."""

    def __init__(self, ring: Ring, first_id: int) -> None:
        self.ring, self.first_id = ring, first_id

    def set(self, state: str, slot: Expr) -> Stmt:
        return ir.call(f"SetFlag<{self._event(state)}>", slot + self.first_id)

    def wait(self, state: str, slot: Expr) -> Stmt:
        return ir.call(f"WaitFlag<{self._event(state)}>", slot + self.first_id)

    def _event(self, state: str) -> str:
        pipes = (self.ring.writer, self.ring.reader)
        return "HardEvent::" + "_".join(pipes if state == "ready" else reversed(pipes))


def add_flags(program: Program, is_cube: bool) -> Stmt:
    flags = _number(program.rings)

    def lower(node: Stmt) -> Stmt:
        key, label = str(node.attr_key), str(node.node)
        if key in ("write", "read") and label in flags:
            before, after = ("free", "ready") if key == "write" else ("ready", "free")
            ring = flags[label]
            return ir.seq(ring.wait(before, node.value), node.body, ring.set(after, node.value))
        if key == "accumulate":
            return ir.seq(node.body, ir.when(node.value < SMALL_MMAD, _barrier("M")))
        if key == "ordered":  # the pipe's next instruction depends on these
            return ir.seq(node.body, _barrier(label))
        if key == "handoff":
            return _hand_off(node.value, node.body, is_cube)
        if key == "meet":
            return _meet(label, is_cube)
        return node if key == "scope" else node.body

    slots = [(ring, slot) for ring in flags.values() for slot in range(ring.ring.slots)]
    return ir.seq(
        ir.line("// Every slot starts free."),
        *(ring.set("free", slot) for ring, slot in slots),
        ir.line(""),
        ir.rewrite(program.body, tirx.AttrStmt, lower),
        ir.line(""),
        ir.line("// A flag left set would reach the next kernel."),
        *(ring.wait("free", slot) for ring, slot in slots),
        _barrier("ALL"),
    )


def _number(rings: dict[str, Ring]) -> dict[str, Flags]:
    """Gives each slot an id of its own among the rings that join the same two pipes."""
    used: Counter[tuple[str, str]] = Counter()
    flags = {}
    for name, ring in rings.items():
        flags[name] = Flags(ring, used[ring.writer, ring.reader])
        used[ring.writer, ring.reader] += ring.slots
    return flags


def _hand_off(turn: Expr, body: Stmt, is_cube: bool) -> Stmt:
    """A ring from a cube core to its vector cores. A flag between cores is slow, so a slot is
    freed only if it will be used again, and the kernel ends without waiting for one."""
    ready = turn % HANDOFF_SLOTS
    free = ready + HANDOFF_SLOTS
    if is_cube:
        reuse = ir.when(turn >= HANDOFF_SLOTS, ir.call("CrossCoreWaitFlag", free))
        return ir.seq(reuse, body, _signal(OWN_CORES, "FIX", ready))
    release = ir.when(
        turn + HANDOFF_SLOTS < ir.integer("walk.whole"), _signal(OWN_CORES, "MTE3", free)
    )
    return ir.seq(ir.call("CrossCoreWaitFlag", ready), body, release)


def _meet(name: str, is_cube: bool) -> Stmt:
    """Makes what all cores of one kind stored visible to all cores that go on to read it."""
    if name == "zeroed":
        return _signal(ALL_OF_A_KIND, "FIX", ZEROED)
    if name == "all_zeroed":
        return ir.call("CrossCoreWaitFlag", ZEROED)
    own, everyone = MEETINGS[name]
    gather = (_signal(ALL_OF_A_KIND, "MTE3", everyone), ir.call("CrossCoreWaitFlag", everyone))
    wait = ir.call("CrossCoreWaitFlag", own)
    if name == "repacked":
        return wait if is_cube else ir.seq(*gather, _signal(OWN_CORES, "MTE3", own))
    return _signal(OWN_CORES, "FIX", own) if is_cube else ir.seq(wait, *gather)


def _signal(mode: int, pipe: str, flag: Expr) -> Stmt:
    return ir.call(f"CrossCoreSetFlag<{mode}, PIPE_{pipe}>", flag)


def _barrier(pipe: str) -> Stmt:
    return ir.call(f"PipeBarrier<PIPE_{pipe}>")

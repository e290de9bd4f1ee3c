"""All synchronisation is placed here, after the rules, from what the marks say each pipe does."""

from collections import Counter

from tvm import tirx

from autotune.codegen import ir
from autotune.codegen.core import Core, upper
from autotune.codegen.ir import Expr, Stmt
from autotune.space.plan import FEED_SLOTS, SMALL_MMAD

# Cross-core flags, with what each says. 11 and up are SyncAll's.
_CROSS_CORE = {
    "TILE_READY": (0, "a slot of the hand-off holds a tile's sums"),
    "TILE_FREE": (2, "the vector cores are done with that slot"),
    "REPACKED": (4, "from the vector cores to their cube core"),
    "SUMMED": (5, "from a cube core to its vector cores"),
    "FEED_READY": (6, "counts the blocks that have been put into the ring"),
    "FEED_FREE": (7, "counts those that the cube core has taken"),
    "ALL_REPACKED": (8, "among all vector cores"),
    "ALL_SUMMED": (9, "among all vector cores"),
    "ALL_GATED": (10, "among all vector cores"),
    "ALL_ZEROED": (10, "among all cube cores"),
    "ALL_STORED": (10, "among all cube cores"),
}


def add_flags(core: Core, body: Stmt) -> Stmt:
    first_ids = _number(core)

    def flag(verb: str, name: str, state: str, slot: Expr) -> Stmt:
        """Each slot of a ring is either `ready` to be read or `free` to be written."""
        ring = core.rings[name]
        pipes = (ring.writer, ring.reader) if state == "ready" else (ring.reader, ring.writer)
        return ir.call(f"{verb}Flag<HardEvent::{'_'.join(pipes)}>", first_ids[name] + slot)

    def lower(node: Stmt) -> Stmt:
        key, label = str(node.attr_key), str(node.node)
        if key in ("write", "read") and label in core.rings:
            before, after = ("free", "ready") if key == "write" else ("ready", "free")
            wait = flag("Wait", label, before, node.value)
            return ir.seq(wait, node.body, flag("Set", label, after, node.value))
        if key == "accumulate":
            small = core.constant("SMALL_MMAD", SMALL_MMAD, "the cube does not order smaller Mmads")
            return ir.seq(node.body, ir.when(node.value < small, _pipe_barrier("M")))
        if key == "ordered":  # the pipe's next instruction depends on these
            return ir.seq(node.body, _pipe_barrier(label))
        if key == "handoff":
            return _hand_off(core, node.value, node.body, *map(int, label.split()))
        if key == "feed":
            return _feed(core, node.value, node.body)
        if key == "feed_end":
            last = _wait(_flag(core, "FEED_FREE"), "the cube core has taken the last blocks")
            return ir.loop(ir.integer("block"), 0, ir.minimum(node.value, FEED_SLOTS), last)
        if key == "barrier":
            return _cross_core_barrier(core, label)
        return node if key in ("scope", "function") else node.body

    slots = [(name, slot) for name, ring in core.rings.items() for slot in range(ring.slots)]
    return ir.seq(
        ir.comment("Every slot starts free."),
        *(flag("Set", name, "free", slot) for name, slot in slots),
        ir.comment(""),
        ir.rewrite(body, tirx.AttrStmt, lower),
        ir.comment(""),
        ir.comment("A flag left set would reach the next kernel."),
        *(flag("Wait", name, "free", slot) for name, slot in slots),
        _pipe_barrier("ALL"),
    )


def _number(core: Core) -> dict[str, Expr]:
    """Gives each slot an id of its own among the rings that join the same two pipes."""
    used: Counter[tuple[str, str]] = Counter()
    first = {}
    for name, ring in core.rings.items():
        what = f"the first of {ring.slots} between {ring.writer} and {ring.reader}"
        first[name] = core.constant(f"FLAG_{upper(name)}", used[ring.writer, ring.reader], what)
        used[ring.writer, ring.reader] += ring.slots
    return first


def _hand_off(core: Core, count: Expr, body: Stmt, slots: int, passes: int) -> Stmt:
    """A ring from a cube core to its vector cores. A flag between cores is slow, so a slot is
    freed only if it will be used again, and the kernel ends without waiting for one."""
    index, opens, closes = (
        count // passes,
        ir.equal(count % passes, 0),
        ir.equal(count % passes + 1, passes),
    )
    # A flag counts, so two that take turns serve any number of slots.
    freed = index + slots % 2 if core.is_cube else index
    ready, free = _flag(core, "TILE_READY") + index % 2, _flag(core, "TILE_FREE") + freed % 2
    if core.is_cube:
        wait = _wait(free, "the vector cores have read this slot")
        return ir.seq(
            ir.when(tirx.all(index >= slots, opens), wait),
            body,
            ir.when(closes, _signal("OWN", "FIX", ready)),
        )
    is_reused = index + slots < core.given("scheduler.whole")
    release = ir.when(is_reused, _signal("OWN", "MTE3", free))
    return ir.seq(_wait(ready, "the cube core has stored this tile's sums"), body, release)


def _feed(core: Core, count: Expr, body: Stmt) -> Stmt:
    """A ring from the vector cores to their cube core. They have fed it `count` blocks so far."""
    ready, free = _flag(core, "FEED_READY"), _flag(core, "FEED_FREE")
    if core.is_cube:
        wait = _wait(ready, "the vector cores have repacked this block")
        return ir.seq(wait, body, _signal("OWN", "MTE2", free))
    wait = ir.when(count >= FEED_SLOTS, _wait(free, "the cube core has read this slot"))
    return ir.seq(wait, body, _signal("OWN", "MTE3", ready))


def _cross_core_barrier(core: Core, name: str) -> Stmt:
    """Makes what all cores of one kind stored visible to all cores that go on to read it."""
    if name == "zeroed":
        return _signal("ALL", "FIX", _flag(core, "ALL_ZEROED"))
    if name == "all_zeroed":
        return _wait(_flag(core, "ALL_ZEROED"), "every cube core has zeroed its part of C")
    if name == "slices_stored":
        stored = _flag(core, "ALL_STORED")
        wait = _wait(stored, "every cube core has stored its partial sums")
        return ir.seq(_signal("ALL", "FIX", stored), _pipe_barrier("ALL"), wait)
    if name == "gated":
        gated = _flag(core, "ALL_GATED")
        wait = _wait(gated, "every vector core has stored its rows")
        return ir.seq(_signal("ALL", "MTE3", gated), _pipe_barrier("ALL"), wait)
    own, everyone = _flag(core, name.upper()), _flag(core, f"ALL_{name.upper()}")
    event = "the operands are repacked" if name == "repacked" else "the partial sums are stored"
    gather = (_signal("ALL", "MTE3", everyone), _wait(everyone, f"{event} on all cores"))
    if name == "repacked":
        return _wait(own, event) if core.is_cube else ir.seq(*gather, _signal("OWN", "MTE3", own))
    return _signal("OWN", "FIX", own) if core.is_cube else ir.seq(_wait(own, event), *gather)


def _flag(core: Core, name: str) -> Expr:
    return core.constant(f"FLAG_{name}", *_CROSS_CORE[name])


def _wait(flag: Expr, until: str) -> Stmt:
    return ir.seq(ir.comment(f"Waits until {until}."), ir.call("CrossCoreWaitFlag", flag))


def _signal(cores: str, pipe: str, flag: Expr) -> Stmt:
    return ir.call(f"CrossCoreSetFlag<SYNC_{cores}_CORES, PIPE_{pipe}>", flag)


def _pipe_barrier(pipe: str) -> Stmt:
    return ir.call(f"PipeBarrier<PIPE_{pipe}>")

"""The graph rules, each a pass over the cube core's IR.

Their bits and preconditions are in space/rules.py, where the search sees them too.
"""

from collections.abc import Callable

import tvm.ir
import tvm_ffi
from tvm import sym, tirx

from autotune.codegen import ir
from autotune.codegen.cube import Cube
from autotune.codegen.ir import Counter, Expr, Stmt
from autotune.codegen.operand import Loader
from autotune.codegen.simplify import Simplifier
from autotune.space import Rule
from autotune.space.tensor import ceil_div

Pass = Callable[[Stmt, Cube], Stmt]

# The phases, in order: what is fetched and when; how the loops are cut; the loops that are left
# once the constants have settled; and single instructions.
DATA_FLOW, LOOPS, SETTLED_LOOPS, INSTRUCTIONS = PHASES = range(4)
PASSES: dict[Rule, tuple[int, Pass]] = {}  # those of one phase run in this file's order


def _pass(phase: int) -> Callable[[Pass], Pass]:
    """Marks a function as the pass of the rule whose name it has."""
    return lambda function: PASSES.setdefault(Rule[function.__name__], (phase, function))[1]


@_pass(DATA_FLOW)
def keep_resident(body: Stmt, cube: Cube) -> Stmt:
    """Gives each K block of an operand its own place in L1, and skips the copies while the tiles
    share that operand. The ring's flags stay, and still order each copy after the reads it ends."""
    for op in (cube.a, cube.b):
        if op.side.name in cube.plan.resident:
            body = _keep(body, cube, op)
    return body


@_pass(DATA_FLOW)
def reuse_slots(body: Stmt, cube: Cube) -> Stmt:
    """The same for an operand whose ring holds its whole K several times. It moves on to the next
    of those places only when it changes, which is never sooner than the ring would."""
    for op in (cube.a, cube.b):
        if op.side.name in cube.plan.reused:
            body = _keep(
                body, cube, op, cube.stages // ceil_div(cube.plan.problem.k, op.side.depth)
            )
    return body


def _keep(body: Stmt, cube: Cube, op: Loader, places: int = 1) -> Stmt:
    core, name, letter = cube.core, op.side.name, op.side.name.upper()
    held, is_new = core.counter(f"held{letter}", -1), core.counter(f"isNew{letter}")
    panel = cube.tile.start(op.side) * op.tensor.count + (op.tensor.count > 1) * cube.tile.matrix
    compare = is_new.assign(ir.select(ir.equal(panel, held.value), 0, 1))
    at_fetch, at_use = ir.seq(compare, held.assign(panel)), ir.seq()
    fill_start = use_start = 0
    if places > 1:  # the fetches run ahead, so they count their places apart
        filled, used = core.counter(f"filled{letter}"), core.counter(f"used{letter}")
        in_use = core.counter(f"inUse{letter}", -1)
        at_fetch = ir.seq(at_fetch, ir.when(is_new.value > 0, filled.assign(filled.value + 1)))
        is_other = ir.select(ir.equal(panel, in_use.value), 0, 1) > 0
        at_use = ir.seq(ir.when(is_other, used.assign(used.value + 1)), in_use.assign(panel))
        size = op.l1_size * (cube.stages // places)
        fill_start, use_start = (each.value % places * size for each in (filled, used))
    outer = core.constant(f"L1{letter}_OUTER", op.side.l1_outer, "elements for each k")

    def place(node: Stmt, start: Expr) -> Stmt:
        return ir.rewrite_hooks(node, f"l1_{name}", lambda _, k0: start + k0 * outer)

    def begin(node: Stmt) -> Stmt:
        is_ours = letter in node.node
        return ir.mark("first_fetch", node.node, ir.seq(at_fetch, node.body)) if is_ours else node

    def guard(node: Stmt) -> Stmt:
        return (
            ir.when(is_new.value > 0, place(node.body, fill_start)) if node.node == name else node
        )

    body = ir.rewrite_marks(ir.rewrite_marks(body, "first_fetch", begin), "fetch", guard)
    return place(ir.rewrite_marks(body, "locate", lambda node: ir.seq(node, at_use)), use_start)


@_pass(DATA_FLOW)
def stagger_k(body: Stmt, cube: Cube) -> Stmt:
    """Rotates the full K blocks by the core's index; the short block stays last.

    Cores that start one block apart trail each other, and the foremost takes every L2 miss. So
    along a deep K they start a golden section apart, which spreads any series of cores evenly.
    """
    core, is_deep = cube.tile.core, cube.plan.k_blocks > 8 * cube.plan.schedule.split_k

    def rotate(position: Expr, full: Expr) -> Expr:
        rotated = (position + (core * full * 13 // 34 if is_deep else core)) % ir.maximum(full, 1)
        return ir.select(position < full, rotated, position)

    return ir.rewrite_hooks(body, "k_order", rotate)


@_pass(DATA_FLOW)
def unit_flag(body: Stmt, cube: Cube) -> Stmt:
    """The last Mmad marks L0C full and Fixpipe marks it empty, so that ring needs no events."""
    del cube.core.rings["l0C"]
    keep = cube.core.constant("UNIT_FLAG_KEEP", 2, "wait for L0C's flag, and leave it")
    flip = cube.core.constant("UNIT_FLAG_FLIP", 3, "wait for it, and hand L0C to the other pipe")
    return ir.rewrite_hooks(body, "unit_flag", lambda _, is_last: ir.select(is_last, flip, keep))


@_pass(DATA_FLOW)
def prefetch_tile(body: Stmt, cube: Cube) -> Stmt:
    """Moves a tile's first fetches to where the tile before it has issued its last."""
    pairs = zip(cube.tile.fields("tile").values(), cube.tile.fields("next").values(), strict=True)
    ahead = {now: then for now, then in pairs if ir.constant(now) is None}
    first = {
        str(node.node): ir.substitute(node.body, ahead)
        for node in ir.find(body, tirx.AttrStmt)
        if ir.is_mark(node, "first_fetch")
    }

    def pipeline(loop: Stmt) -> Stmt:
        if not ir.is_mark(loop.body, "tile"):
            return loop
        i, count = loop.loop_var, loop.extent
        advance = ir.when(i + 1 < count, ir.assign("next", ir.pure("scheduler.At", i + 1)))
        take = ir.seq(ir.assign("const Tile tile", ir.symbol("next")), advance)
        work = ir.rewrite_marks(loop.body.body, "locate", lambda _: take)
        work = ir.rewrite_marks(work, "first_fetch", lambda _: ir.seq())
        work = ir.rewrite_marks(
            work, "after_last_fetch", lambda node: ir.when(i + 1 < count, first[str(node.node)])
        )
        start = ir.seq(ir.assign("next", ir.pure("scheduler.At", 0)), *first.values())
        declare = ir.assign("Tile next", ir.symbol("{}"))
        return ir.seq(declare, ir.when(count > 0, start), ir.loop(i, 0, count, work))

    return ir.rewrite(body, tirx.For, pipeline)


def _rewrite_k_loops(body: Stmt, change: Callable[[Stmt], Stmt]) -> Stmt:
    return ir.rewrite(body, tirx.For, lambda n: change(n) if ir.is_mark(n.body, "k_loop") else n)


@_pass(LOOPS)
def split_tails(body: Stmt, cube: Cube) -> Stmt:
    """Splits each loop along K where its full steps end, so that their depth is a constant."""

    def split(loop: Stmt) -> Stmt:
        var, full = loop.loop_var, loop.body.value
        tail = ir.mark("scope", f"the short {var.name}", ir.loop(var, full, loop.extent, loop.body))
        return ir.seq(ir.loop(var, 0, full, loop.body), tail)

    return _rewrite_k_loops(body, split)


@_pass(LOOPS)
def peel_init(body: Stmt, cube: Cube) -> Stmt:
    """Peels the first pass off the outermost K loop, then off each K loop inside that pass."""
    if isinstance(body, tirx.SeqStmt):
        return ir.seq(*(peel_init(part, cube) for part in body.seq))
    if isinstance(body, tirx.AttrStmt):
        return ir.mark(body.attr_key, body.node, peel_init(body.body, cube), body.value)
    if not isinstance(body, tirx.For):
        return body
    var, end = body.loop_var, body.min + body.extent
    inside = peel_init(body.body, cube)
    if not ir.is_mark(body.body, "k_loop"):
        return ir.loop(var, body.min, end, inside, body.step)
    if ir.constant(body.min) != 0:
        return body
    first = ir.mark("scope", f"the first {var.name}", ir.loop(var, 0, ir.minimum(end, 1), inside))
    return ir.seq(first, ir.loop(var, 1, end, body.body))


@_pass(SETTLED_LOOPS)
def unroll_l0(body: Stmt, cube: Cube) -> Stmt:
    """One copy of the L0 loop's body per step; a short block's missing steps keep a test."""

    def unroll(loop: Stmt) -> Stmt:
        begin, end = ir.constant(loop.min), loop.min + loop.extent
        if loop.body.node != "step" or begin is None:
            return loop
        passes = (
            ir.mark("scope", "", ir.when(j < end, ir.loop(loop.loop_var, j, j + 1, loop.body)))
            for j in range(begin, cube.plan.l0_steps)
        )
        return ir.seq(*passes)

    return _rewrite_k_loops(body, unroll)


@_pass(INSTRUCTIONS)
def merge_loads(body: Stmt, cube: Cube) -> Stmt:
    """Turns a loop of 2D loads into one: 2D where the fractals are evenly spaced, else 3D."""
    analyzer = sym.Analyzer()
    values = {each.var: each.value for each in cube.core.constants.values()}

    def exact(value: Expr) -> Expr:
        return analyzer.simplify(ir.substitute(value, values))

    def merge(loop: Stmt) -> Stmt:
        if not ir.is_mark(loop.body, "l0_load") or ir.callee(loop.body.body.value) != "LoadData":
            return loop
        var, count, is_left = loop.loop_var, loop.extent, loop.body.node == "left"
        dtype = (cube.left if is_left else cube.right).dtype
        _, target, source, params = ir.substitute(loop.body.body.value, {var: 0}).args
        _, repeat, stride, flips = params.args
        second = ir.substitute(loop.body.body.value.args[2], {var: 1})
        step = exact((second.args[2] - source.args[2]) // (16 * dtype.c0))
        window = f"MakeLoad3dParams<{dtype.c_type}>"
        if ir.constant(exact(repeat)) == 1:
            params = ir.pure("MakeLoad2dParams", count, step, flips)
        elif analyzer.can_prove_equal(step, exact(repeat * stride)):
            params = ir.pure("MakeLoad2dParams", count * repeat, stride, flips)
        elif dtype.bits < 8:
            return loop
        elif is_left != bool(flips.value):  # a 3D load into L0B always transposes
            params = ir.pure(window, stride * 16, count * 16, repeat * dtype.c0, False)
        elif is_left:
            params = ir.pure(window, step * 16, repeat * 16, count * 16, True)
        else:
            return loop
        return ir.call("LoadData", target, source, params)

    return ir.rewrite(body, tirx.For, merge)


@_pass(INSTRUCTIONS)
def carry_offsets(body: Stmt, cube: Cube) -> Stmt:
    """Replaces `x % n`, where x only ever counts up by one, with a counter that wraps at n."""
    body = _rewrite_k_loops(_wrap_counters(body), _carry_through)
    # A slot's name now only repeats its counter, which moves on after the slot's last use.
    binds = ir.find(body, tirx.Bind)
    copies = {bind.var: bind.value for bind in binds if isinstance(bind.value, tvm.ir.TensorLoad)}
    body = ir.rewrite(body, tirx.Bind, lambda bind: ir.seq() if bind.var in copies else bind)
    return ir.substitute(body, copies)


def _wrapped(value: Expr, period: Expr) -> Expr:
    if ir.constant(period) == 2:
        return 1 - value
    return ir.select(ir.equal(value + 1, period), 0, value + 1)


def _wrap_counters(body: Stmt) -> Stmt:
    """Slot counters, which `Core.stage` reads only modulo their ring's size."""
    periods = {}

    def read(node: Expr) -> Expr:
        if not isinstance(node.a, tvm.ir.TensorLoad):
            return node
        periods[node.a.source] = node.b
        return node.a

    def step(node: Stmt) -> Stmt:
        if node.buffer not in periods or not isinstance(node.value, tirx.Add):
            return node
        return tirx.BufferStore(node.buffer, _wrapped(node.value.a, periods[node.buffer]), [0])

    return ir.rewrite(ir.rewrite(body, tirx.FloorMod, read), tirx.BufferStore, step)


def _carry_through(loop: Stmt) -> Stmt:
    analyzer, var = sym.Analyzer(), loop.loop_var
    inner = {bind.var for bind in ir.find(loop.body, tirx.Bind)}
    inner |= {nested.loop_var for nested in ir.find(loop, tirx.For)}
    carried: dict[int, tuple[Counter, Expr]] = {}

    def carry(node: Expr) -> Expr:
        invariant = (analyzer.simplify(node.a - var), node.b)
        if any(used in inner for part in invariant for used in ir.find(part, tirx.Var)):
            return node
        new = Counter(f"{var.name}Stage"), node
        return carried.setdefault(tvm_ffi.structural_hash(node), new)[0].value

    body = ir.rewrite(loop.body, tirx.FloorMod, carry)
    if not carried:
        return loop
    starts = [c.assign(ir.substitute(node, {var: loop.min})) for c, node in carried.values()]
    steps = [c.assign(_wrapped(c.value, node.b)) for c, node in carried.values()]
    return ir.seq(*starts, ir.loop(var, loop.min, loop.min + loop.extent, ir.seq(body, *steps)))


def apply_rules(cube: Cube) -> tuple[Stmt, int]:
    """The cube's program, and the mask of the rules that changed it."""
    body, changed, simplified = cube.build(), 0, None
    for phase in PHASES:
        if phase == LOOPS:
            body = ir.rewrite_hooks(body, None, lambda value, *_: value)
        if phase > LOOPS and body is not simplified:
            body = simplified = Simplifier(cube.core.bounds)(body)
        for rule, (own_phase, rewrite) in PASSES.items():
            is_due = own_phase == phase and cube.plan.rules & rule
            if is_due and not tvm_ffi.structural_equal(new := rewrite(body, cube), body):
                body, changed = new, changed | rule
    return body, changed

"""Puts a kernel's file together, from each core's program and the C++ in cpp/."""

import hashlib
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from tvm import tirx

from autotune.codegen import ir
from autotune.codegen.core import Constant, Core, camel, pascal
from autotune.codegen.cube import Cube
from autotune.codegen.ir import Expr, Stmt
from autotune.codegen.outline import outline
from autotune.codegen.printer import WIDTH, Printer, call_of, lay_out
from autotune.codegen.rules import apply_rules
from autotune.codegen.simplify import Simplifier
from autotune.codegen.sync import add_flags
from autotune.codegen.tile import Panels, TileContext
from autotune.codegen.vector import Vector
from autotune.space.plan import FEED_SLOTS, Plan, Store
from autotune.space.rules import rule_names
from autotune.space.tensor import LINE_BYTES, round_up


def kernel_source(plan: Plan) -> str:
    constants: dict[str, Constant] = {}
    cube = Cube(Core(True, constants), plan)
    body, rules = apply_rules(cube)
    programs = {cube.core: body}
    if plan.is_mixed:
        vector = Vector(Core(False, constants), plan)
        programs[vector.core] = vector.build()

    operands, regions = [camel(name) for name in cube.tile.tensors], _workspace(cube.tile)
    used = set(ir.find(ir.call("", *regions.values()), tirx.Var))
    cores = [_core_class(*program, [*operands, *regions], used) for program in programs.items()]
    used -= set(cube.tile.constants.values())
    printer = Printer(Simplifier(cube.core.bounds).analyzer)
    sizes = {name: lay_out(("return ", printer.expr(x), ";"), 1) for name, x in regions.items()}
    values = {
        "plan": plan,
        "rules": rule_names(rules),
        "group_list": f"group{plan.problem.group_list.title()}" if plan.problem.groups else "",
        "constants": [each for each in constants.values() if each.var in used],
        "cores": cores,
        "operands": operands,
        "regions": {name: "\n".join(lines) for name, lines in sizes.items()},
    }
    device = _TEMPLATES.get_template("device.cpp.jinja").render(values)
    # The runtime knows kernels by name, so two variants in one process must not share one.
    name = f"gemm_{hashlib.sha256(device.encode()).hexdigest()[:12]}"
    return device + _TEMPLATES.get_template("launcher.cpp.jinja").render(values, name=name)


def _core_class(core: Core, body: Stmt, pointers: list[str], used: set[Expr]) -> dict[str, Any]:
    """The parts of one core's C++ class. Adds the variables that it reads to `used`."""
    for memory, nbytes in core.memories.items():
        used.add(core.constant(f"{memory.name.upper()}_BYTES", nbytes))
    body, counters = add_flags(core, body), [counter for counter, _ in core.counters.values()]
    simplify = Simplifier(core.bounds)
    body, functions = outline(simplify(body), {each.var for each in core.constants.values()})
    printed = []
    for function in functions:
        integers = (var for var in function.parameters if not ir.is_bool(var))
        again = Simplifier(core.bounds | dict.fromkeys(integers, (0, 2**60)))
        function.body = again(function.body)
        printed.append(Printer(again.analyzer, counters).function(function, 1))
    setup = ir.seq(*(ir.assign(name, value) for name, (_, value) in core.tensors.items()))
    used.update(ir.find(ir.seq(setup, body, *(each.body for each in functions)), tirx.Var))
    printer = Printer(simplify.analyzer, counters)
    return vars(core) | {
        "name": "CubeCore" if core.is_cube else "VectorCore",
        "pointers": [pointer for pointer in pointers if pointer in core.pointers],
        "setup": printer.block(setup, 2),
        "process": printer.block(body, 2),
        "functions": printed,
    }


def _workspace(tile: TileContext) -> dict[str, Expr]:
    """The bytes of each region, in order."""
    plan, cores, regions = tile.plan, tile.constants["CORES"], {}
    if Store.HANDOFF in plan.stores:
        slots = cores * plan.schedule.handoff_stages
        regions["handoff"] = plan.problem.acc_dtype.nbytes(slots * tile.sums_size)
    if Store.REDUCE in plan.stores or plan.cube_reduces:
        slices = ir.pure("MostTiles", tile.m, dtype="int64") * tile.constants["SPLIT_K"]
        slots = 2 * cores if plan.schedule.stream_k else slices
        regions["partials"] = plan.problem.acc_dtype.nbytes(slots * tile.sums_size)
    for side in (plan.a, plan.b):
        if side.is_repacked:
            tensor, ring = tile.tensors[side.name], plan.cores * FEED_SLOTS * side.tile * side.depth
            size = ring if side.is_fed else tensor.count * Panels(side, tensor).matrix_stride
            nbytes = round_up(side.dtype.nbytes(size), LINE_BYTES)
            regions[f"packed{side.name.upper()}"] = ir.expr(nbytes)
    if plan.packs_scales:
        regions["packedScale"] = ir.expr(2 * tile.tensors["scale"].nbytes)
    for tensor, is_used in (
        (tile.nibbles, plan.problem.is_w4a8),
        (tile.gated, plan.problem.token_quant),
    ):
        if is_used:
            regions[tensor.name] = round_up(
                tensor.rows * tensor.dtype.nbytes(tensor.pitch), LINE_BYTES
            )
    return regions


def _call_text(name: str, arguments: list[str], ending: str, depth: int) -> str:
    return "\n".join(lay_out((call_of(name, arguments), ending), depth))


_TEMPLATES = Environment(
    loader=FileSystemLoader(Path(__file__).with_name("cpp")),
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
    auto_reload=False,
)
_TEMPLATES.globals |= {"WIDTH": WIDTH, "call_text": _call_text}
_TEMPLATES.filters |= {
    "pascal": pascal,
    "typed": lambda names, kind: [f"{kind} {name}" for name in names],
}

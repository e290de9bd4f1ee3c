"""Turns the copies of each marked function back into calls, so that its text is printed once."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field
from itertools import compress

import tvm_ffi
from tvm import tirx

from autotune.codegen import ir
from autotune.codegen.ir import Expr, Stmt


@dataclass(eq=False)
class Function:
    name: str
    parameters: list[Expr]
    body: Stmt
    calls: list[list[Expr]] = field(default_factory=list)  # the arguments of each


def outline(body: Stmt, constants: Collection[Expr]) -> tuple[Stmt, list[Function]]:
    """Copies that the rules have made different, such as a short last step, stay apart."""
    functions: list[Function] = []
    parameters: dict[tuple[str, int], Expr] = {}
    versions: Counter[str] = Counter()

    def take(node: Stmt) -> Stmt:
        inner, given = _open(node.body, constants)
        names = [(var.name.rpartition(".")[2], place) for place, var in enumerate(given)]
        own = [
            parameters.setdefault(name, tirx.Var(name[0], var.ty))
            for name, var in zip(names, given, strict=True)
        ]
        inner = ir.substitute(inner, dict(zip(given, own, strict=True)))
        found = next((f for f in functions if tvm_ffi.structural_equal(f.body, inner)), None)
        if found is None:
            versions[name := str(node.node)] += 1
            number = versions[name] if versions[name] > 1 else ""
            functions.append(found := Function(f"{name}{number}", own, inner))
        found.calls.append(list(given.values()))
        return ir.mark("call", "", ir.call("", *given.values()), functions.index(found))

    body = ir.rewrite_marks(body, "function", take)
    kept = [_fold_shared(function, constants) for function in functions]

    def call(node: Stmt) -> Stmt:
        place = int(node.value)
        return ir.call(functions[place].name, *compress(node.body.value.args[1:], kept[place]))

    return ir.rewrite_marks(body, "call", call), functions


def _open(body: Stmt, constants: Collection[Expr]) -> tuple[Stmt, dict[Expr, Expr]]:
    """The body without its arguments, and what the caller passes for each name that it needs."""
    binds = ir.find(body, tirx.Bind)
    given = {bind.var: bind.value.args[1] for bind in binds if ir.is_call(bind.value, "argument")}
    body = ir.rewrite(body, tirx.Bind, lambda bind: ir.seq() if bind.var in given else bind)
    defined = {bind.var for bind in binds} | {loop.loop_var for loop in ir.find(body, tirx.For)}
    for var in ir.find(body, tirx.Var):
        if str(var.ty) == "int64" and var not in defined and var not in constants:
            given[var] = var
    return body, given


def _fold_shared(function: Function, constants: Collection[Expr]) -> list[bool]:
    """Drops the parameters that get one constant in every call. Returns which ones stay."""
    passed = zip(*function.calls, strict=True)  # for each parameter, what the calls give it
    shared = {
        parameter: first
        for parameter, (first, *others) in zip(function.parameters, passed, strict=True)
        if (isinstance(first, tirx.IntImm) or first in constants)
        and all(tvm_ffi.structural_equal(first, other) for other in others)
    }
    kept = [parameter not in shared for parameter in function.parameters]
    function.body = ir.substitute(function.body, shared)
    function.parameters = list(compress(function.parameters, kept))
    return kept

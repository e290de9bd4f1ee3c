"""The vocabulary of a kernel in TVM's IR, and a builder for it.

Every named integer is an int64 size, index or offset, and never negative. Ascend C calls are extern
calls. Marks (on statements) and hooks (on values) tell the passes what a piece of IR is for; where
no pass takes one up, it stands for just its contents.
"""

import functools
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import tvm_ffi
from tvm import ir, tirx

Expr = Any  # a TVM expression or a Python int
Stmt = Any
Pair = tuple[Expr, Expr]


def expr(value: Expr) -> Expr:
    """Python's ints would become int32, which wraps at real sizes."""
    if isinstance(value, int):
        return tirx.IntImm("bool" if isinstance(value, bool) else "int64", value)
    return value


def constant(value: Expr) -> int | None:
    if isinstance(value, int):
        return value
    return int(value.value) if isinstance(value, tirx.IntImm) else None


def is_bool(value: Expr) -> bool:
    return str(value.ty) == "bool"


def integer(name: str) -> Expr:
    return tirx.Var(name, "int64")


@functools.cache  # one node for one text, so that equal code is equal IR
def symbol(text: str) -> Expr:
    """C++ that the IR only passes on: a tensor, an enumerator, a float."""
    return tirx.Var(text, "handle")


def pure(name: str, *args: Expr, dtype: str = "handle") -> Expr:
    return tirx.call_pure_extern(dtype, name, *map(expr, args))


def at(tensor: Expr, offset: Expr) -> Expr:
    if isinstance(tensor, ir.Call):  # already indexed
        return at(tensor.args[1], tensor.args[2] + offset)
    return pure("[]", tensor, offset)


def hook(name: str, value: Expr, *context: Expr) -> Expr:
    """`value`, unless a rule works out another from `context`."""
    return pure("hook", name, value, *context, dtype="int64")


def minimum(a: Expr, b: Expr) -> Expr:
    return tirx.min(expr(a), expr(b))


def maximum(a: Expr, b: Expr) -> Expr:
    return tirx.max(expr(a), expr(b))


def equal(a: Expr, b: Expr) -> Expr:
    return tirx.EQ(expr(a), expr(b))


def select(condition: Expr, if_true: Expr, if_false: Expr) -> Expr:
    return tirx.Select(expr(condition), expr(if_true), expr(if_false))


def callee(call: Expr) -> str:
    return str(call.args[0].value)


def call(name: str, *args: Expr) -> Stmt:
    return tirx.Evaluate(tirx.call_extern("int32", name, *map(expr, args)))


def is_call(node: Expr, name: str) -> bool:
    return isinstance(node, ir.Call) and callee(node) == name


def comment(text: str) -> Stmt:
    """Without text, an empty line."""
    return call("//", text)


def assign(target: str, value: Expr) -> Stmt:
    """For what is no integer. `target` may declare it, as `const Tile tile` does."""
    return call("=", symbol(target), value)


def seq(*stmts: Stmt) -> Stmt:
    flat = [part for stmt in stmts for part in parts(stmt)]
    if len(flat) > 1:
        return tirx.SeqStmt(flat)
    return flat[0] if flat else tirx.Evaluate(0)


def parts(stmt: Stmt | None) -> list[Stmt]:
    if stmt is None or (isinstance(stmt, tirx.Evaluate) and isinstance(stmt.value, tirx.IntImm)):
        return []
    return list(stmt.seq) if isinstance(stmt, tirx.SeqStmt) else [stmt]


def loop(var: Expr, begin: Expr, end: Expr, body: Stmt, step: Expr | None = None) -> Stmt:
    kind = tirx.ForKind.SERIAL
    return tirx.For(var, expr(begin), expr(end - begin), kind, body, step=expr(step))


def when(condition: Expr, then: Stmt, otherwise: Stmt | None = None) -> Stmt:
    return tirx.IfThenElse(expr(condition), then, otherwise)


def mark(key: str, label: str, body: Stmt, value: Expr = 0) -> Stmt:
    return tirx.AttrStmt(label, key, expr(value), body)


def barrier(name: str) -> Stmt:
    """A point that other cores wait for, or at which this one waits for them."""
    return mark("barrier", name, seq())


def is_mark(stmt: Stmt, key: str) -> bool:
    return isinstance(stmt, tirx.AttrStmt) and stmt.attr_key == key


class Counter:
    """An integer variable that can be assigned to. Its first assignment declares it."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.buffer = tirx.decl_buffer((1,), "int64", name=name)
        self.value: Expr = self.buffer[0]

    def assign(self, value: Expr) -> Stmt:
        return tirx.BufferStore(self.buffer, expr(value), [0])


def rewrite(node: Any, kind: Any, change: Callable[[Any], Any]) -> Any:
    """Applies `change` to each node of a kind, innermost first."""
    return tvm_ffi.structural_map(node, (kind, change))


def find(node: Any, kind: Any) -> list[Any]:
    found: list[Any] = []
    tvm_ffi.structural_walk(node, (kind, found.append))
    return found


def substitute(node: Any, values: dict[Expr, Expr]) -> Any:
    return rewrite(node, tirx.Var, lambda var: expr(values.get(var, var)))


def rewrite_marks(stmt: Stmt, key: str, change: Callable[[Stmt], Stmt]) -> Stmt:
    return rewrite(stmt, tirx.AttrStmt, lambda node: change(node) if is_mark(node, key) else node)


def rewrite_hooks(stmt: Stmt, name: str | None, change: Callable[..., Expr]) -> Stmt:
    """Calls `change(value, *context)` for each hook of that name, or for all if it is None."""

    def visit(node: Expr) -> Expr:
        is_match = is_call(node, "hook") and name in (None, node.args[1].value)
        return expr(change(*node.args[2:])) if is_match else node

    return rewrite(stmt, ir.Call, visit)


class Builder:
    """Collects statements in program order; `with` blocks nest them."""

    def __init__(self) -> None:
        self._blocks: list[list[Stmt]] = [[]]

    def finish(self) -> Stmt:
        return seq(*self._blocks[0])

    def add(self, stmt: Stmt) -> None:
        self._blocks[-1].append(stmt)

    def call(self, name: str, *args: Expr) -> None:
        self.add(call(name, *args))

    def comment(self, text: str) -> None:
        self.add(comment(text))

    def let(self, name: str, value: Expr) -> Expr:
        var = integer(name)
        self.add(tirx.Bind(var, expr(value)))
        return var

    @contextmanager
    def function(self, name: str, comment: str) -> Iterator[None]:
        """Code that is printed once as a function, however many copies the rules make of it."""
        with self.mark("function", name):
            self.comment(comment)
            yield

    def argument(self, name: str, value: Expr) -> Expr:
        """In a function, a value that differs from call to call, and is not folded into it."""
        dtype = str(expr(value).ty)
        var = tirx.Var(name, dtype)
        self.add(tirx.Bind(var, pure("argument", value, dtype=dtype)))
        return var

    @contextmanager
    def _nest(self, wrap: Callable[[Stmt], Stmt], value: Expr = None) -> Iterator[Expr]:
        self._blocks.append([])
        yield value
        body = seq(*self._blocks.pop())
        self.add(wrap(body))

    def loop(
        self, name: str, end: Expr, begin: Expr = 0, step: Expr | None = None
    ) -> AbstractContextManager[Expr]:
        var = integer(name)
        return self._nest(lambda body: loop(var, begin, end, body, step), var)

    def when(self, condition: Expr) -> AbstractContextManager[Expr]:
        return self._nest(lambda body: when(condition, body))

    def otherwise(self) -> AbstractContextManager[Expr]:
        test = self._blocks[-1].pop()
        return self._nest(lambda body: when(test.condition, test.then_case, body))

    def mark(self, key: str, label: str = "", value: Expr = 0) -> AbstractContextManager[Expr]:
        return self._nest(lambda body: mark(key, label, body, value))

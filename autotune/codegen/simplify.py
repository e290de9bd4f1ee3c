"""Folds what loop ranges and conditions decide, and keeps the names.

TVM's own StmtSimplify inlines every Bind, which leaves nothing for a person to read.
"""

from collections import Counter
from contextlib import ExitStack

from tvm import sym, tirx

from autotune.codegen import ir
from autotune.codegen.ir import Expr, Stmt


class Simplifier:
    """Gives every definition a new variable, so the copies that rules make share no facts."""

    def __init__(self, bounds: dict[Expr, tuple[int, int]]) -> None:
        self.analyzer = sym.Analyzer()
        for var, (low, high) in bounds.items():
            self.analyzer.update(var, sym.ConstIntBound(low, high))

    def __call__(self, stmt: Stmt) -> Stmt:
        return _drop_unused(self._stmt(stmt))

    def _expr(self, value: Expr) -> Expr:
        return value if isinstance(value, tirx.IntImm) else self.analyzer.simplify(value)

    def _stmt(self, stmt: Stmt) -> Stmt:
        if isinstance(stmt, tirx.Evaluate):
            return tirx.Evaluate(self._expr(stmt.value))
        if isinstance(stmt, tirx.SeqStmt):
            return ir.seq(*map(self._stmt, stmt.seq))
        if isinstance(stmt, tirx.Bind):
            return self._bind(stmt)
        if isinstance(stmt, tirx.AttrStmt):
            value, body = self._expr(stmt.value), self._stmt(stmt.body)
            is_void = stmt.attr_key == "scope" and not ir.parts(body)
            return body if is_void else ir.mark(stmt.attr_key, stmt.node, body, value)
        if isinstance(stmt, tirx.IfThenElse):
            return self._branch(stmt)
        if isinstance(stmt, tirx.For):
            return self._loop(stmt)
        if isinstance(stmt, tirx.BufferStore):
            return tirx.BufferStore(stmt.buffer, self._expr(stmt.value), stmt.indices)
        return stmt

    def _rename(self, var: Expr, low: int, high: int) -> Expr:
        new = tirx.Var(var.name, var.ty)
        if not ir.is_bool(new):
            self.analyzer.update(new, sym.ConstIntBound(max(low, 0), max(high, 0)))
        self.analyzer.bind(var, new, True)
        return new

    def _bind(self, stmt: Stmt) -> Stmt:
        value = self._expr(stmt.value)
        if ir.is_call(value, "argument"):
            return tirx.Bind(self._rename(stmt.var, 0, 2**60), value)
        bound = self.analyzer.const_int_bound(value)
        is_named = isinstance(value, tirx.Var | tirx.Mul)  # a constant, or an address made of some
        if bound.min_value == bound.max_value and not is_named:
            value = ir.expr(bound.min_value)
        if isinstance(value, tirx.IntImm | tirx.Var):
            self.analyzer.bind(stmt.var, value, True)
            return ir.seq()
        return tirx.Bind(self._rename(stmt.var, bound.min_value, bound.max_value), value)

    def _assuming(self, stmt: Stmt, *facts: Expr) -> Stmt:
        with ExitStack() as scopes:
            for fact in facts:
                scopes.enter_context(self.analyzer.constraint_scope(fact))
            return self._stmt(stmt)

    def _branch(self, stmt: Stmt) -> Stmt:
        condition, otherwise = self._expr(stmt.condition), stmt.else_case or ir.seq()
        if (known := ir.constant(condition)) is not None:
            return self._stmt(stmt.then_case if known else otherwise)
        then = self._assuming(stmt.then_case, condition)
        otherwise = self._assuming(otherwise, self._expr(tirx.Not(condition)))
        return ir.when(condition, then, otherwise if ir.parts(otherwise) else None)

    def _loop(self, stmt: Stmt) -> Stmt:
        begin, end = self._expr(stmt.min), self._expr(stmt.min + stmt.extent)
        step = None if stmt.step is None else self._expr(stmt.step)
        span = self.analyzer.const_int_bound(self._expr(end - begin))
        if span.max_value < 1:
            return ir.seq()
        if span.max_value <= (1 if step is None else ir.constant(step) or 1):  # one pass at most
            once = ir.when(begin < end, ir.seq(tirx.Bind(stmt.loop_var, begin), stmt.body))
            return self._branch(once)
        low = self.analyzer.const_int_bound(begin).min_value
        high = self.analyzer.const_int_bound(end).max_value
        var = self._rename(stmt.loop_var, low, high - 1)
        return ir.loop(var, begin, end, self._assuming(stmt.body, var >= begin, var < end), step)


def _drop_unused(stmt: Stmt) -> Stmt:
    # By address, since comparing two of TVM's variables is slow. A definition counts as a use.
    uses = Counter(map(hash, ir.find(stmt, tirx.Var)))
    if all(uses[hash(bind.var)] > 1 for bind in ir.find(stmt, tirx.Bind)):
        return stmt
    kept = ir.rewrite(stmt, tirx.Bind, lambda bind: bind if uses[hash(bind.var)] > 1 else ir.seq())
    return _drop_unused(kept)

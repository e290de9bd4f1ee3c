"""Prints IR as C++. A node that it does not know is an error, never a guess."""

from collections import ChainMap

import tvm.ir
from tvm import sym, tirx

from autotune.codegen import ir
from autotune.codegen.ir import Expr, Stmt

INDENT = "    "

# C++ precedence: a higher level binds tighter.
TERNARY, SUM, PRODUCT, ATOM = 0, 5, 6, 8
OPERATORS = {
    tirx.Or: ("||", 1),
    tirx.And: ("&&", 2),
    tirx.EQ: ("==", 3),
    tirx.NE: ("!=", 3),
    tirx.LT: ("<", 4),
    tirx.LE: ("<=", 4),
    tirx.GT: (">", 4),
    tirx.GE: (">=", 4),
    tirx.Add: ("+", SUM),
    tirx.Sub: ("-", SUM),
    tirx.Mul: ("*", PRODUCT),
    tirx.FloorDiv: ("/", PRODUCT),
    tirx.FloorMod: ("%", PRODUCT),
}
FUNCTIONS = {
    tirx.Min: "Smaller",
    tirx.Max: "Larger",
    tirx.FloorDiv: "FloorDivide",
    tirx.FloorMod: "FloorModulo",
}
MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<="}


class Printer:
    def __init__(self, analyzer: sym.Analyzer) -> None:
        self.analyzer = analyzer  # knows the range of every variable
        self._names: ChainMap[Expr, str] = ChainMap()

    def block(self, stmt: Stmt, depth: int = 1, opening: Expr | None = None) -> list[str]:
        """The lines of a C++ scope, in which `opening` is defined too."""
        self._names = self._names.new_child()
        if opening is not None:
            self._define(opening)
        lines = self._sequence(ir.parts(stmt), depth)
        self._names = self._names.parents
        return lines

    def _define(self, var: Expr) -> str:
        self._names[var] = self._free_name(var)
        return self._names[var]

    def _free_name(self, var: Expr) -> str:
        taken, name, number = set(self._names.values()), str(var.name), 1
        while name in taken:
            number += 1
            name = f"{var.name}{number}"
        return name

    def _sequence(self, stmts: list[Stmt], depth: int) -> list[str]:
        lines: list[str] = []
        for stmt in stmts:
            if not isinstance(stmt, tirx.AllocBuffer):  # its first assignment declares a counter
                lines += self._stmt(stmt, depth)
        return lines

    def _stmt(self, stmt: Stmt, depth: int) -> list[str]:
        pad = INDENT * depth
        if isinstance(stmt, tirx.Evaluate):
            return [(pad + self._call_stmt(stmt.value)).rstrip()]
        if isinstance(stmt, tirx.Bind):
            value = self.expr(stmt.value)
            return [f"{pad}const int64_t {self._define(stmt.var)} = {value};"]
        if isinstance(stmt, tirx.BufferStore):
            return [f"{pad}{self._assignment(stmt)};"]
        if isinstance(stmt, tirx.For):
            return self._loop(stmt, depth)
        if isinstance(stmt, tirx.IfThenElse):
            return self._branch(stmt, depth)
        if ir.is_mark(stmt, "scope"):
            return [f"{pad}{{  // {stmt.node}", *self.block(stmt.body, depth + 1), f"{pad}}}"]
        raise TypeError(f"cannot print a {type(stmt).__name__}")

    def _call_stmt(self, call: Expr) -> str:
        if ir.callee(call) == "line":
            return str(call.args[1].value).format(*map(self.expr, call.args[2:]))
        return f"{self.expr(call)};"

    def _assignment(self, stmt: Stmt) -> str:
        value = self.expr(stmt.value)
        if stmt.buffer not in self._names:
            return f"int64_t {self._define(stmt.buffer)} = {value}"
        name = self._names[stmt.buffer]
        return f"++{name}" if value == f"{name} + 1" else f"{name} = {value}"

    def _loop(self, stmt: Stmt, depth: int) -> list[str]:
        pad, name = INDENT * depth, self._free_name(stmt.loop_var)
        end = self.expr(self.analyzer.simplify(stmt.min + stmt.extent), SUM)
        step = f"++{name}" if stmt.step is None else f"{name} += {self.expr(stmt.step)}"
        head = f"{pad}for (int64_t {name} = {self.expr(stmt.min)}; {name} < {end}; {step}) {{"
        return [head, *self.block(stmt.body, depth + 1, stmt.loop_var), f"{pad}}}"]

    def _branch(self, stmt: Stmt, depth: int) -> list[str]:
        pad = INDENT * depth
        lines = [
            f"{pad}if ({self.expr(stmt.condition)}) {{",
            *self.block(stmt.then_case, depth + 1),
        ]
        if isinstance(stmt.else_case, tirx.IfThenElse):
            head, *rest = self._branch(stmt.else_case, depth)
            return [*lines, f"{pad}}} else {head.lstrip()}", *rest]
        if stmt.else_case is not None:
            lines += [f"{pad}}} else {{", *self.block(stmt.else_case, depth + 1)]
        return [*lines, f"{pad}}}"]

    def expr(self, node: Expr, context: int = TERNARY) -> str:
        text, level = self._expr(node)
        return text if level >= context else f"({text})"

    def _expr(self, node: Expr) -> tuple[str, int]:
        kind = type(node)
        if kind is tirx.IntImm:
            is_bool = str(node.ty) == "bool"
            return str(bool(node.value)).lower() if is_bool else str(node.value), ATOM
        if kind is tirx.Var:
            return self._names.get(node, node.name), ATOM
        if kind is tvm.ir.TensorLoad:
            return self._names[node.source], ATOM
        if kind is tvm.ir.Call:
            return self._call(ir.callee(node), node.args[1:]), ATOM
        if kind in OPERATORS and (kind not in FUNCTIONS or self._is_non_negative(node.a)):
            return self._operator(node)
        if kind in FUNCTIONS:
            return self._call(FUNCTIONS[kind], [node.a, node.b]), ATOM
        if kind is tirx.Select:
            arms = (node.condition, node.true_value, node.false_value)
            return "{} ? {} : {}".format(*(self.expr(arm, TERNARY + 1) for arm in arms)), TERNARY
        if kind is tirx.Not:
            return f"!{self.expr(node.a, ATOM)}", ATOM
        raise TypeError(f"cannot print a {kind.__name__}")

    def _is_non_negative(self, node: Expr) -> bool:
        """C++ rounds a quotient towards zero and TVM rounds it down; they agree from zero up."""
        if isinstance(node, tvm.ir.TensorLoad):
            return True
        return bool(self.analyzer.const_int_bound(node).min_value >= 0)

    def _operator(self, node: Expr) -> tuple[str, int]:
        (operator, level), a, b = OPERATORS[type(node)], node.a, node.b
        if operator in MIRRORED and isinstance(a, tirx.IntImm):
            operator, a, b = MIRRORED[operator], b, a
        # A ternary of two literals is an int, and arithmetic on it would be 32-bit.
        left = f"int64_t({self.expr(a)})" if isinstance(a, tirx.Select) else self.expr(a, level)
        return f"{left} {operator} {self.expr(b, level + 1)}", level

    def _call(self, name: str, args: list[Expr]) -> str:
        texts = [self.expr(arg) for arg in args]
        if name == "[]":
            return texts[0] if texts[1] == "0" else f"{texts[0]}[{texts[1]}]"
        if name.startswith("hook:"):
            raise TypeError(f"cannot print {name}")
        return f"{name}({', '.join(texts)})"

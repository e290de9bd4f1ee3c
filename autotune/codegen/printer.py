"""Prints IR as C++, in lines that fit. A node that it does not know is an error, never a guess."""

from collections import ChainMap
from collections.abc import Iterable, Sequence
from itertools import takewhile

import tvm.ir
import tvm_ffi
from tvm import sym, tirx

from autotune.codegen import ir
from autotune.codegen.ir import Expr, Stmt
from autotune.codegen.outline import Function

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
    tirx.Min: "Min",
    tirx.Max: "Max",
    tirx.FloorDiv: "FloorDivide",
    tirx.FloorMod: "FloorModulo",
}
MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<="}

WIDTH = 100
INDENT = "    "
_MAX_HANG = 24  # a bracket further right than this would leave its arguments too little room

# A tuple is a group, whose later lines start under its first. GAP is a space or a new line, and
# SOFT_GAP is nothing or a new line.
Text = str | tuple["Text", ...]
GAP, SOFT_GAP = " ", ""


class Printer:
    def __init__(self, analyzer: sym.Analyzer, members: Iterable[ir.Counter] = ()) -> None:
        self.analyzer = analyzer  # knows the range of every variable
        self._names: ChainMap[Expr, str] = ChainMap({each.buffer: each.name for each in members})

    def function(self, function: Function, depth: int) -> list[str]:
        self._names = self._names.new_child()
        parameters = [
            f"{'bool' if ir.is_bool(var) else 'int64_t'} {self._define(var)}"
            for var in function.parameters
        ]
        head = call_of(f"__aicore__ inline void {function.name}", parameters), " {"
        lines = self._braces(head, function.body, depth)
        self._names = self._names.parents
        return lines

    def block(self, stmt: Stmt, depth: int, opening: Expr | None = None) -> list[str]:
        """The lines of a C++ scope, in which `opening` is defined too."""
        self._names = self._names.new_child()
        if opening is not None:
            self._define(opening)
        lines = [line for part in ir.parts(stmt) for line in self._stmt(part, depth)]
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

    def _braces(self, head: Text, body: Stmt, depth: int, opening: Expr | None = None) -> list[str]:
        return [*lay_out(head, depth), *self.block(body, depth + 1, opening), INDENT * depth + "}"]

    def _stmt(self, stmt: Stmt, depth: int) -> list[str]:
        if isinstance(stmt, tirx.Evaluate):
            if not ir.is_call(stmt.value, "//"):
                return lay_out((self.expr(stmt.value), ";"), depth)
            text = stmt.value.args[1].value
            return [f"{INDENT * depth}// {text}" if text else ""]
        if isinstance(stmt, tirx.Bind):
            value = self.expr(stmt.value)
            return lay_out((f"const int64_t {self._define(stmt.var)} =", GAP, value, ";"), depth)
        if isinstance(stmt, tirx.BufferStore):
            return lay_out(self._assignment(stmt), depth)
        if isinstance(stmt, tirx.For):
            return self._loop(stmt, depth)
        if isinstance(stmt, tirx.IfThenElse):
            return self._branch(stmt, depth)
        if ir.is_mark(stmt, "scope") and stmt.node:
            return self._braces(f"{{  // {stmt.node}", stmt.body, depth)
        if ir.is_mark(stmt, "scope"):  # the names that it defines are numbered instead
            return [line for part in ir.parts(stmt.body) for line in self._stmt(part, depth)]
        raise TypeError(f"cannot print a {type(stmt).__name__}")

    def _assignment(self, stmt: Stmt) -> Text:
        value = self.expr(stmt.value)
        if stmt.buffer not in self._names:
            return f"int64_t {self._define(stmt.buffer)} =", GAP, value, ";"
        name = self._names[stmt.buffer]
        is_increment = tvm_ffi.structural_equal(stmt.value, stmt.buffer[0] + 1)
        return f"++{name};" if is_increment else (f"{name} =", GAP, value, ";")

    def _loop(self, stmt: Stmt, depth: int) -> list[str]:
        name = self._free_name(stmt.loop_var)
        end = self.expr(self.analyzer.simplify(stmt.min + stmt.extent), SUM)
        step = f"++{name}" if stmt.step is None else (f"{name} += ", self.expr(stmt.step))
        clauses = (f"int64_t {name} = ", self.expr(stmt.min), ";", GAP, f"{name} < ", end, ";", GAP)
        return self._braces(("for (", (*clauses, step), ") {"), stmt.body, depth, stmt.loop_var)

    def _branch(self, stmt: Stmt, depth: int, opening: str = "") -> list[str]:
        head = f"{opening}if (", self.expr(stmt.condition), ") {"
        lines = self._braces(head, stmt.then_case, depth)
        if isinstance(stmt.else_case, tirx.IfThenElse):
            lines[-1:] = self._branch(stmt.else_case, depth, "} else ")
        elif stmt.else_case is not None:
            lines[-1:] = self._braces("} else {", stmt.else_case, depth)
        return lines

    def expr(self, node: Expr, context: int = TERNARY) -> Text:
        text, level = self._expr(node)
        return text if level >= context else ("(", text, ")")

    def _expr(self, node: Expr) -> tuple[Text, int]:
        kind = type(node)
        if kind is tirx.IntImm:
            return str(bool(node.value)).lower() if ir.is_bool(node) else str(node.value), ATOM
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
            test, yes, no = (self.expr(arm, TERNARY + 1) for arm in arms)
            return (test, " ?", GAP, yes, " :", GAP, no), TERNARY
        if kind is tirx.Not:
            return ("!", self.expr(node.a, ATOM)), ATOM
        raise TypeError(f"cannot print a {kind.__name__}")

    def _is_non_negative(self, node: Expr) -> bool:
        """C++ rounds a quotient towards zero and TVM rounds it down; they agree from zero up."""
        if isinstance(node, tvm.ir.TensorLoad):
            return True
        return bool(self.analyzer.const_int_bound(node).min_value >= 0)

    def _operator(self, node: Expr) -> tuple[Text, int]:
        (operator, level), a, b = OPERATORS[type(node)], node.a, node.b
        if operator in MIRRORED and isinstance(a, tirx.IntImm):
            operator, a, b = MIRRORED[operator], b, a
        # A ternary of two literals is an int, and arithmetic on it would be 32-bit.
        left = self._call("int64_t", [a]) if isinstance(a, tirx.Select) else self.expr(a, level)
        return (left, f" {operator}", GAP, self.expr(b, level + 1)), level

    def _call(self, name: str, args: list[Expr]) -> Text:
        if name in ("hook", "argument"):
            raise TypeError(f"cannot print a leftover {name}")
        texts = [self.expr(arg) for arg in args]
        if name == "[]":
            return texts[0] if ir.constant(args[1]) == 0 else (texts[0], "[", texts[1], "]")
        if name == ".":
            return texts[0], ".", texts[1]
        if name == "=":
            return texts[0], " =", GAP, texts[1]
        return call_of(name, texts)


def call_of(name: str, arguments: Sequence[Text]) -> Text:
    separated = [part for argument in arguments for part in (",", GAP, argument)]
    return f"{name}(", (SOFT_GAP, *separated[2:]), ")"


def lay_out(text: Text, depth: int) -> list[str]:
    """One statement over as many lines as it needs, broken as far outside as fits."""
    margin = len(INDENT) * depth
    lines = [" " * margin]

    def place(text: Text, after: int, outer: int) -> None:
        """`after` characters must follow on the line where it ends."""
        start, whole = len(lines[-1]), _flat(text)
        if isinstance(text, str) or start + len(whole) + after <= WIDTH:
            lines[-1] += whole
            return
        indent = start
        if not margin < start <= margin + _MAX_HANG:
            indent = outer + 2 * len(INDENT) * (GAP in text or SOFT_GAP in text)
        for index, part in enumerate(text):
            joined = tuple(takewhile(lambda each: each not in (GAP, SOFT_GAP), text[index + 1 :]))
            rest = len(_flat(joined)) + after * (index + 1 + len(joined) == len(text))
            if part not in (GAP, SOFT_GAP):
                place(part, rest, indent if GAP in text else outer)
            elif len(lines[-1]) + len(part) + rest > WIDTH and indent < len(lines[-1]):
                lines.append(" " * indent)
            else:
                lines[-1] += _flat(part)

    place(text, 0, margin)
    return lines


def _flat(text: Text) -> str:
    return text if isinstance(text, str) else "".join(map(_flat, text))

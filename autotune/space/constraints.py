"""Conditions that rule out configs. They are parsed as Python, and never run as it."""

import ast
import operator
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any

from autotune.errors import UserError
from autotune.space.options import did_you_mean
from autotune.space.problem import SIZES, Problem

MAX_CONSTRAINTS = 50
MAX_CHARS = 200
_MAX_BITS = 128

Values = Mapping[str, Any]
_Term = Callable[[Values], Any]

_ARITHMETIC: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.LShift: operator.lshift,
    ast.RShift: operator.rshift,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
}
_ORDERS = {ast.Lt: operator.lt, ast.LtE: operator.le, ast.Gt: operator.gt, ast.GtE: operator.ge}
_COMPARISONS: dict[type, Callable[[Any, Any], Any]] = {
    **_ORDERS,  # type: ignore[dict-item]
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
}
_SWITCHES = {"true": True, "false": False}
_GRAMMAR = "use numbers, names, + - * / // % ** << >> & |, == != < <= > >=, and, or, not"


class Constraint:
    def __init__(self, text: str, knobs: Mapping[str, Sequence[Any]], place: str = "") -> None:
        """`knobs` has the values that each may take. `place` starts a later error's message."""
        self.text, self._place, self._knobs = " ".join(text.split()), place, knobs
        self.names: dict[str, None] = {}
        self.numbers: set[int] = set()  # the whole ones in its text
        if len(self.text) > MAX_CHARS:
            raise UserError(f"constraints: one is over the limit of {MAX_CHARS} characters")
        try:
            tree = ast.parse(unicodedata.normalize("NFKC", self.text), mode="eval").body
        except (SyntaxError, ValueError, MemoryError, RecursionError):
            raise self._error(f"cannot be read; {_GRAMMAR}") from None
        term = self._term(tree)
        is_negation = isinstance(tree, ast.UnaryOp) and isinstance(tree.op, ast.Not)
        if not (is_negation or isinstance(tree, ast.Compare | ast.BoolOp | ast.Name)):
            raise self._error("is not a condition; compare it with something")
        # A sampler asks about every config of a space, and few of them differ in these names.
        self._holds = lru_cache(2**12)(lambda *own: term(dict(zip(self.names, own, strict=True))))

    def holds(self, values: Values) -> bool:
        try:
            return bool(self._holds(*(values[name] for name in self.names)))
        except ZeroDivisionError:  # `k % split == 0` does not hold for a split of 0
            return False
        except (OverflowError, TypeError, ValueError) as error:
            at = f" at {self.shown(values)}" if self.names else ""
            message = self._error(f"cannot be worked out{at}: {error}")
            raise UserError(f"{self._place}{message}") from None

    def shown(self, values: Values) -> str:
        return ", ".join(f"{name}={values[name]}" for name in self.names)

    def _error(self, message: str) -> UserError:
        return UserError(f"constraints: {self.text!r} {message}")

    def _term(self, node: ast.expr, is_number: bool = False) -> _Term:
        match node:
            case ast.Constant(value) if isinstance(
                value, int | float | (int if is_number else str)
            ):
                self.numbers |= {value} if type(value) is int else set()
                return lambda _: value
            case ast.Name(typed):
                return self._named(typed, is_number)
            case ast.UnaryOp(ast.Not(), operand):
                denied = self._term(operand)
                return lambda values: not denied(values)
            case ast.UnaryOp(ast.USub(), operand):
                negated = self._term(operand, True)
                return lambda values: -negated(values)
            case ast.BinOp(left, op, right) if type(op) in _ARITHMETIC:
                first, second = self._term(left, True), self._term(right, True)
                return lambda values: _bounded(type(op), first(values), second(values))
            case ast.BoolOp(_, operands) if any(isinstance(x, ast.Constant) for x in operands):
                raise self._error("has a bare value beside `and` or `or`; write x == 1 or x == 2")
            case ast.Compare(_, _, [ast.BinOp(op=ast.BitAnd() | ast.BitOr()), _, *_]):
                raise self._error("joins comparisons with & or |; write `and` or `or`")
            case ast.Compare(ast.Name(name), _, [ast.Constant(str())]) if self._is_numeric(name):
                raise self._error(f"compares {name} with text, but it is a number")
            case ast.BoolOp(op, operands):
                join, parts = all if isinstance(op, ast.And) else any, [*map(self._term, operands)]
                return lambda values: join(part(values) for part in parts)
            case ast.Compare(left, ops, others) if all(type(op) in _COMPARISONS for op in ops):
                is_ordered = any(type(op) in _ORDERS for op in ops)
                sides = [self._term(side, is_ordered) for side in (left, *others)]
                links = [
                    *zip((_COMPARISONS[type(op)] for op in ops), sides, sides[1:], strict=False)
                ]
                return lambda values: all(test(a(values), b(values)) for test, a, b in links)
        raise self._error(f"cannot have {ast.unparse(node)} there; {_GRAMMAR}")

    def _is_numeric(self, typed: str) -> bool:
        own = [values for name, values in self._knobs.items() if name.lower() == typed.lower()]
        is_known = bool(own) or typed.lower() in SIZES
        return is_known and not any(isinstance(value, str) for values in own for value in values)

    def _named(self, typed: str, is_number: bool) -> _Term:
        known = [*self._knobs, *SIZES]
        alike = (name for name in known if name.lower() == typed.lower())
        name = typed if typed in known else next(alike, "")
        if not name and typed.lower() in _SWITCHES:
            return lambda _: _SWITCHES[typed.lower()]
        if not name:
            raise self._error(f"has the unknown name {typed!r}; {did_you_mean(typed, known)}")
        for value in self._knobs.get(name, ()):
            if not isinstance(value, int | float if is_number else int | float | str | None):
                needed = "a number" if is_number else "one value"
                raise self._error(f"needs {name} to be {needed}, and it may be {value!r:.60}")
        self.names[name] = None
        return operator.itemgetter(name)


def _bounded(op: type, left: Any, right: Any) -> Any:
    """A power or a shift is refused before it is worked out, which could take hours."""
    is_vast = op in (ast.Pow, ast.LShift) and right > _MAX_BITS
    if is_vast or abs(result := _ARITHMETIC[op](left, right)) > 2**_MAX_BITS:
        raise OverflowError(f"a number in it is over 2 ** {_MAX_BITS}")
    return result


class Constraints:
    """A config's constraints, for one problem."""

    def __init__(self, constraints: Iterable[Constraint], problem: Problem) -> None:
        self._constraints = tuple(constraints)
        self._sizes = {name: getattr(problem, name) for name in SIZES}

    def __bool__(self) -> bool:
        return bool(self._constraints)

    def narrowed(self, knob: str, values: list[int], possible: range) -> list[int]:
        """The values that the constraints on this knob alone allow: random draws would seldom meet
        several at once. Where they allow none, the possible numbers that they name are tried."""
        own = [each for each in self._constraints if each.names.keys() - SIZES == {knob}]
        if not own:
            return values
        named = sorted({number for each in own for number in each.numbers if number in possible})
        for tried in (values, named):
            if kept := [x for x in tried if all(c.holds(self._sizes | {knob: x}) for c in own)]:
                return kept
        return values  # and a survey says why nothing fits

    def allow(self, config: Values) -> bool:
        return not self._constraints or not any(self.faults(config))

    def faults(self, config: Values) -> Iterator[tuple[str, str]]:
        """Those that it breaks, each with the values that break it."""
        values = {**self._sizes, **config}
        for each in self._constraints:
            if not each.holds(values):
                shown = each.shown(values) or "every config"
                yield f"the constraint {each.text}", f"{shown} breaks it"

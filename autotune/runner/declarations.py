"""What a Python kernel says about its inputs. A serving program imports this with the kernel.

It is said in the kernel's own file, whose digest is in the winner's key.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from autotune.errors import UserError
from autotune.space.options import did_you_mean
from autotune.space.problem import INPUTS

Bounds = tuple[int, int]  # the least and the greatest whole number
Function = TypeVar("Function", bound=Callable[..., Any])

_ATTRIBUTE = "_autotune_operands"  # functools.wraps carries it to a wrapper


@dataclass(frozen=True)
class Declaration:
    prepare: Callable[..., Any] | None = None
    bounds: Bounds | None = None


def operand(
    name: str, *, prepare: Callable[..., Any] | None = None, bounds: Bounds | None = None
) -> Callable[[Function], Function]:
    """Tells a search how the decorated kernel takes one input. Its calls are not changed.

    The kernel gets `prepare(input)`, which is not timed. With `bounds=(low, high)`, `a` or `b`
    holds only the whole numbers from low to high. See docs/own-kernels.md.
    """
    if name not in INPUTS:
        raise UserError(f"operand: {name!r} is no input; {did_you_mean(str(name), INPUTS)}")
    if prepare is not None and not callable(prepare):
        raise UserError(f"operand {name}: prepare must be a function, got {prepare!r}")
    new = Declaration(prepare, None if bounds is None else _checked(name, bounds))

    def decorate(function: Function) -> Function:
        if name in (earlier := declarations(function)):
            raise UserError(f"operand {name}: it is declared twice; give both in one decorator")
        setattr(function, _ATTRIBUTE, {**earlier, name: new})
        return function

    return decorate


def declarations(function: Callable[..., Any]) -> Mapping[str, Declaration]:
    return getattr(function, _ATTRIBUTE, {})


def _checked(name: str, bounds: Any) -> Bounds:
    if name not in ("a", "b"):
        raise UserError(f"operand {name}: only a and b can have bounds")
    is_pair = isinstance(bounds, tuple | list) and len(bounds) == 2
    # Every input type holds these exactly.
    if not (is_pair and all(end in range(-128, 128) for end in bounds) and bounds[0] < bounds[1]):
        raise UserError(
            f"operand {name}: bounds must be (low, high), two whole numbers from -128 to 127 "
            f"with low below high, got {bounds!r}"
        )
    return int(bounds[0]), int(bounds[1])

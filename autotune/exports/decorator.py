"""Fills the tile arguments of a JIT factory or of a user's own kernel from the cache."""

import inspect
import sys
import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import wraps
from pathlib import Path
from typing import Any, cast

from autotune.cache.files import memo
from autotune.cache.lookup import Best, NotTuned, look_up
from autotune.errors import UserError
from autotune.exports.targets import TARGETS, tails, target_name
from autotune.kernels import GENERATED, Kernel, find_kernel, kernel_in
from autotune.runner.declarations import declarations
from autotune.space import Problem
from autotune.space.legality import check
from autotune.space.options import did_you_mean
from autotune.space.problem import FIELDS, INPUTS, OUTPUTS
from autotune.space.schedule import fold_knob

Keywords = dict[str, Any]

# A kernel's `bias` and `scale` arguments are tensors, so only these are read from a call.
_FROM_CALL = ("m", "n", "k", "dtype", "out_dtype", "layout_a", "layout_b", "layout_c", "batch")
_OPERANDS = {*INPUTS, *OUTPUTS, *FIELDS}
_AXES = {"a": "mk", "b": "kn", "c": "mn"}
_NO_TARGET = "For a generated kernel's tiling, name the compiler: @autotune.tuned('tilelang')"


def tuned(
    to: str | Callable[..., Any] | None = None,
    *,
    kernel: str | None = None,
    chip: str | None = None,
    strict: bool = False,
    **problem: Any,
) -> Callable[..., Any]:
    """Decorates a function that takes M, N and K, or the tensors a and b first.

    With `to`, its tile arguments come from the generated kernel's winner, in that compiler's
    names. Otherwise they are the winner of `kernel` (`file.py:function`), by default the decorated
    function. `problem` holds the fields that a call does not show. See docs/exports.md.
    """
    if callable(to):  # used without parentheses
        decorate = tuned(kernel=kernel, chip=chip, strict=strict, **problem)
        return cast(Callable[..., Any], decorate(to))
    if to and kernel:
        raise UserError("tuned takes `to` or `kernel`, not both")
    if unknown := [name for name in problem if name not in FIELDS]:
        raise UserError(f"unknown field {unknown[0]!r}; {did_you_mean(unknown[0], FIELDS)}")
    target = target_name(to) if to else None
    return lambda function: _Filler(function, target, kernel, chip, strict, problem).wrap()


def _from_names(arguments: Keywords) -> Keywords:
    named = {name.lower(): value for name, value in arguments.items()}
    return {name: named[name] for name in _FROM_CALL if named.get(name) is not None}


def _from_tensors(tensors: list[Any]) -> Keywords:
    """Any two of a, b and c show the shape."""
    named = {name: x for name, x in zip("abc", tensors, strict=False) if hasattr(x, "stride")}
    shown: Keywords = {}
    for name, tensor in reversed(named.items()) if len(named) > 1 else ():  # a has the last word
        shown |= zip(_AXES[name], tensor.shape[-2:], strict=False)
        shown["out_dtype" if name == "c" else "dtype"] = tensor.dtype
        shown["batch"] = tensor.shape[0] if len(tensor.shape) == 3 else 1
        shown[f"layout_{name}"] = "row" if tensor.stride(-1) == 1 else "col"
    return shown


def _as_placed(problem: Problem, tensors: list[Any], said: Keywords) -> Problem:
    """With the gaps between rows and the NZ format that `autotune.matmul` would see."""
    if not all(isinstance(x, getattr(sys.modules.get("torch"), "Tensor", ())) for x in tensors[:2]):
        return problem
    from autotune.ops.inference import Operands, Options, describe  # the program has loaded torch

    with suppress(UserError):  # a kernel of the user's own may take what ours do not
        seen = describe(Operands(*tensors[:2]), Options()).strided
        found = {name: getattr(seen, name) for name in ("lda", "ldb", "layout_b", "interleave_a")}
        return replace(problem, **{name: found[name] for name in found.keys() - said.keys()})
    return problem


@dataclass(eq=False)
class _Filler:
    function: Callable[..., Any]
    to: str | None
    kernel: str | None
    chip: str | None
    strict: bool
    fields: Keywords

    def wrap(self) -> Callable[..., Any]:
        self.parameters = parameters = dict(inspect.signature(self.function).parameters)
        defaults = {name: p.default for name, p in parameters.items() if p.default is not p.empty}

        @wraps(self.function)
        def call(*args: Any, **kwargs: Any) -> Any:
            given = dict(zip(parameters, args, strict=False)) | kwargs
            tensors: list[Any] = [given.get(name) for name in list(parameters)[:3]]
            for name, declared in declarations(call).items():
                if declared.prepare and name in _AXES:  # its shape says nothing of the problem
                    tensors["ab".index(name)] = None
            seen = _from_tensors(tensors)
            shown = seen | _from_names(defaults | given) | self.fields
            device = next((x.device for x in tensors if hasattr(x, "device")), None)
            strides = [x.stride() for x in tensors[:2] if hasattr(x, "stride")]
            answers, key = memo.answers(), (self, device, *shown.items(), *strides, *given)
            if key not in answers:
                answers[key] = self._keywords(shown, tensors, device, given)
            return self.function(*args, **kwargs, **answers[key])

        return call

    def _keywords(
        self, shown: Keywords, tensors: list[Any], device: Any, given: Keywords
    ) -> Keywords:
        if not {"m", "n", "k"} <= shown.keys():
            raise UserError(f"{self._name} must take M, N and K, or the tensors a and b first")
        kernel, chip = self._kernel_and_chip(device)
        # The winner for exactly these strides, else the one for rows without gaps.
        problem = Problem(**shown)
        placed = _as_placed(problem, tensors, self.fields | _from_names(given))
        best, exact = (look_up(each, chip, kernel) for each in (problem, placed))
        if exact.time_us or (exact.winner and not best.winner):
            problem, best = placed, exact
        if self.to:
            return self._generated(self.to, problem, best, given)
        return self._own(problem, best, given)

    def _kernel_and_chip(self, device: Any) -> tuple[Kernel, str]:
        kernel: Kernel = GENERATED
        if not self.to:
            here = Path(inspect.getfile(inspect.unwrap(self.function))).resolve()
            if self.kernel and "." in self.kernel:
                kernel = find_kernel(self.kernel, here.parent)
            else:
                kernel = kernel_in(str(here), (self.kernel or self._name).lstrip(":"))
        if kernel.default_chip:
            return kernel, self.chip or _device_name("npu") or kernel.default_chip
        kinds = [device.type] if device else ["npu", "cuda", "xpu"]
        chip = self.chip or next(filter(None, map(_device_name, kinds)), "cpu")
        return kernel, chip

    def _generated(self, to: str, problem: Problem, best: Best, given: Keywords) -> Keywords:
        exported, kept, _ = TARGETS[to](check(problem, best.schedule, best.result.chip))
        if not (filled := self._accepted(exported)):
            raise UserError(f"{self._name} has none of the arguments {', '.join(exported)}")
        if not (missing := {name: value for name, value in filled.items() if name not in given}):
            return {}
        if self.strict and best.time_us is None:
            raise NotTuned(best.reason)
        passed = set(map(fold_knob, given))
        for axis, tail in tails(problem, kept).items():
            if fold_knob(f"block_{axis}") not in passed:
                warnings.warn(f"{self._name}: {tail}", stacklevel=4)
        return missing

    def _own(self, problem: Problem, best: Best, given: Keywords) -> Keywords:
        reason = best.reason
        if best.winner is None:
            passes_knobs = any(name.lower() not in _OPERANDS for name in given)
            if self._lacks_arguments(given) or (self.strict and not passes_knobs):
                raise NotTuned(f"{reason}. {_NO_TARGET}")
            return {}
        filled = self._accepted(best.schedule)
        if any(p.kind is p.VAR_KEYWORD for p in self.parameters.values()):
            taken = set(map(fold_knob, filled))
            filled |= {name: v for name, v in best.schedule.items() if fold_knob(name) not in taken}
        passed = set(map(fold_knob, given))
        missing = {name: value for name, value in filled.items() if fold_knob(name) not in passed}
        if missing != filled and (not missing or _is_tuning()):
            return {}
        if reason and self.strict:
            raise NotTuned(reason)
        if reason and best.result.problem == problem:  # so its file or its compiler has changed
            warnings.warn(f"{reason}; using it, though it is not validated for that", stacklevel=4)
        return missing

    @property
    def _name(self) -> str:
        return self.function.__name__

    def _accepted(self, keywords: Keywords) -> Keywords:
        folded = {fold_knob(name): value for name, value in keywords.items()}
        return {
            name: folded[fold_knob(name)] for name in self.parameters if fold_knob(name) in folded
        }

    def _lacks_arguments(self, given: Keywords) -> bool:
        stars = inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD
        named = (p for p in self.parameters.values() if p.kind not in stars)
        return any(p.default is p.empty and p.name not in given for p in named)


def _is_tuning() -> bool:
    """A trial's call must stay as it is, though its space may lack a knob of an earlier winner."""
    child = sys.modules.get("autotune.child")
    return bool(child and child.is_inside())


def _device_name(kind: str) -> str | None:
    """Only a torch that the program has loaded is asked."""
    module = getattr(sys.modules.get("torch"), kind, None)
    return module.get_device_name() if kind != "cpu" and module and module.is_available() else None

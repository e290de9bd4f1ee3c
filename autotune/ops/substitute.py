"""Runs winners in place of the library's GEMM ops, and logs once what it does with each weight.

The ops stay in the program's graph, so passes that look for them still find them.
"""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor
from torch._subclasses import FakeTensor

from autotune.cache.files import file_names, memo, read_all
from autotune.errors import UserError
from autotune.ops import watch
from autotune.ops.calls import Call, problem_of
from autotune.ops.custom_op import as_tuned, kernel_route
from autotune.ops.inference import describe, output_shape, switches
from autotune.ops.kernels import (
    NotPrepared,
    chip_of,
    covers,
    is_capturing,
    kernel_for,
    load_all,
    parse_use,
    why_not_faster,
    winners_by_m,
)
from autotune.ops.loading import Launch
from autotune.ops.readers import GEMM_OPS
from autotune.ops.served import launched
from autotune.runtime.tensors import packing_of
from autotune.space import Problem

_ATEN = ("linear", "matmul", "mm", "mm.dtype", "bmm", "addmm")
OPS = [f"aten::{name}" for name in _ATEN]
OPS += [name for name in GEMM_OPS if name.startswith(("npu::", "_C_ascend::"))]

Route = Callable[[Any], Any]  # from what the op's reader gives, to the op's result


class Substitute:
    def __init__(self, log: logging.Logger) -> None:
        self._log = log
        self._said: set[object] = set()

    def start(self) -> None:
        watch.substitute(OPS, self.run)

    def run(self, op: str, args: Any, kwargs: Any) -> Any:
        first = args[0][0] if isinstance(args[0], list) and args[0] else args[0]
        if not isinstance(first, Tensor) or isinstance(first, FakeTensor) or first.is_cpu:
            return None
        try:
            key = (self, op, switches(), _looks(args), *kwargs, _looks(kwargs.values()))
            if key not in (routes := memo.answers()):
                routes[key] = None  # if it is refused
                routes[key] = self._route(op, args, kwargs, first.device)
            route = routes[key]
            return route and route(GEMM_OPS[op](*args, **kwargs))
        except NotPrepared as error:  # for this call only
            del routes[key]
            self._once(str(error), logging.WARNING, f"{error}. The library runs instead.")
        except (UserError, OSError) as error:
            self._once(op, logging.INFO, f"leaves a call of {op} to the library: {error}")
        return None

    def _route(self, op: str, args: Any, kwargs: Any, device: torch.device) -> Route | None:
        if device.type != "npu":
            return None
        found = GEMM_OPS[op](*args, **kwargs)
        if isinstance(found, Call):
            return self._served_route(op, found, device) if found.tensors("a")[0].numel() else None
        (x, options), chip = found, chip_of(device, None)
        # For these the reader gives a call that only looks the same.
        if op == "aten::addmm" and x.bias is None:
            raise UserError("what it adds is no bias")
        if x.a.is_meta:
            return None
        if op == "npu::npu_quant_matmul" and x.scale is not None and x.scale is not args[2]:
            raise UserError("its scale is not packed yet")
        if 0 in (*(shape := output_shape(x, options)), x.a.shape[-1]):
            return None
        problem = as_tuned(gemm := describe(x, options), chip)
        if not (launch := self._kernel(problem, device)):
            return None
        route = kernel_route(launch, gemm, problem, shape, device)
        return lambda call: route(*call.operands)

    def _served_route(self, op: str, call: Call, device: torch.device) -> Route | None:
        problem, scattered = problem_of(call)
        if not (launch := self._kernel(problem, device)):
            return None
        returns = torch._library.utils.lookup_op(op)._schema.returns
        is_list = isinstance(returns[0].type, torch.ListType)

        def route(call: Call) -> Any:
            outputs = launched(launch, problem, call, scattered, True)
            if len(returns) == 1:
                return outputs if is_list else outputs[0]
            # The first versions with SwiGLU also return an offset, which they never write.
            return (*outputs, *(outputs[1].new_empty(()) for _ in returns[2:]))

        return route

    def _kernel(self, problem: Problem, device: torch.device) -> Launch | None:
        """A weight with no winner stays with the library, whatever else is asked for."""
        self.prepare(problem, device)
        chip = chip_of(device, None)
        if not (sizes := sorted({winner.problem.m for winner in winners_by_m(problem, chip)})):
            return None
        launch = kernel_for(problem, device, parse_use(None), chip, True)
        if not launch and not any(covers(m, problem.m) for m in sizes):
            why = f"no winner is near M = {problem.m}; it is tuned for M = {_listed(sizes)}"
            self._once(
                ("m", problem.at(1)), logging.INFO, f"leaves {problem} to the library: {why}"
            )
        return launch

    def prepare(self, problem: Problem, device: torch.device, name: str = "") -> None:
        """Loads the winners of all M for this weight, ahead of any graph that needs them."""
        if (family := problem.at(1)) in self._said:
            return
        chip, use = chip_of(device, None), parse_use(None)
        winners = {w.problem.m: w for w in reversed(winners_by_m(problem, chip))}
        if winners and is_capturing():
            return
        served = load_all([family.at(m) for m in sorted(winners)], device, use, chip, True)
        label = f"{name} Mx{problem.n}x{problem.k} {family.signature}".strip()
        parts = [f"serves {label} at M = {_listed(x.m for x in served)}"] if served else []
        left = defaultdict(list)
        for m in sorted(winners.keys() - {each.m for each in served}):
            why = why_not_faster(winners[m]) or "its kernel cannot run here"
            left["AUTOTUNE_USE is library" if use == "library" else why].append(m)
        for why, sizes in left.items():
            what = "M" if parts else f"{label} at M"
            parts.append(f"leaves {what} = {_listed(sizes)} to the library: {why}")
        untuned = f"leaves {label} to the library: {winners or _why_untuned(family, chip)}"
        self._once(family, logging.INFO, "; ".join(parts) or untuned)

    def _once(self, key: object, level: int, message: str) -> None:
        if key not in self._said:
            self._said.add(key)
            self._log.log(level, "ascend-autotune %s", message)


def _looks(values: Iterable[Any]) -> tuple[Any, ...]:
    return tuple(
        (x.shape, x.stride(), x.dtype, x.device, packing_of(x))
        if isinstance(x, Tensor)
        else _looks(x)
        if isinstance(x, list)
        else x
        for x in values
    )


def _listed(sizes: Iterable[int]) -> str:
    return ", ".join(map(str, sizes))


def _why_untuned(called: Problem, chip: str) -> str:
    """By the most similar winner of the same N and K."""
    ours = vars(called) | {"chip": chip}
    similar = read_all(file_names(f"x{called.n}x{called.k}-"))
    stored = (vars(w.problem.at(1)) | {"chip": w.chip} for w in similar if w.kind.is_generated)
    gaps = ({name: x for name, x in each.items() if x != ours[name]} for each in stored)
    if not (gap := min(gaps, key=len, default=None)):
        return "it is not tuned"
    if list(gap) == ["scale_dtype"]:
        return f"tuned with {gap['scale_dtype']} scales, called with {called.scale_dtype}"
    tuned, asked = (", ".join(f"{name}={each[name]}" for name in gap) for each in (gap, ours))
    return f"tuned with {tuned}, called with {asked}"

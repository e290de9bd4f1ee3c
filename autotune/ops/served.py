"""torch_npu's calls for experts and quantised weights, each as a custom op with its signature."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from autotune.cache.files import memo
from autotune.errors import UserError
from autotune.ops import calls
from autotune.ops.calls import Call, Tensors, expect_tensor, is_spread, problem_of
from autotune.ops.custom_op import TAGS, check_scales, is_observed, library, refuse_tangents
from autotune.ops.inference import copied, switches
from autotune.ops.kernels import (
    IN_CAPTURE,
    NotPrepared,
    chip_of,
    is_capturing,
    kernel_for,
    parse_use,
)
from autotune.ops.loading import Launch
from autotune.runtime.library import swiglu_op
from autotune.runtime.tensors import packing_of
from autotune.space import Problem
from autotune.space.problem import OUTPUTS

Route = Callable[[Call], list[Tensor] | None]  # None leaves the call to the library

# By device and contents. A captured graph keeps the address of one, so none is ever freed.
_offset_tables: dict[tuple[torch.device, tuple[int, ...]], Tensor] = {}


class ServedCall:
    def __init__(
        self,
        name: str,
        parameters: str,
        read: Callable[..., Call | str],
        theirs: Callable[..., Callable[..., Any] | None],
    ) -> None:
        """`theirs` finds the library's op for a call's arguments, if it has one."""
        self.name, self.read, self.theirs = name, read, theirs
        library.define(f"{name}({parameters}) -> Tensor[]", tags=TAGS)
        library.impl(name, self.run, "CompositeExplicitAutograd")
        self.op = getattr(torch.ops.autotune, name).default
        torch.library.register_fake(self.op, self._fake, lib=library)
        pairs = (each.partition("=")[0].split() for each in parameters.split(", ") if each != "*")
        self._types = {name: kind.rstrip("?") for kind, name in pairs}

    def __call__(self, *args: Any, **keywords: Any) -> list[Tensor]:
        # Older releases lack the later keywords.
        keywords = {name: self._typed(name, x) for name, x in keywords.items() if x is not None}
        names = list(self._types)  # torch 2.6 compiles even zip(strict=False) as strict
        args = tuple(self._typed(names[index], x) for index, x in enumerate(args))
        call = self.read(*args, **keywords)
        if isinstance(call, str):
            return self._to_library(args, keywords, call)
        tensors = tuple(x for _, listed in call.operands.values() for x in listed)
        refuse_tangents(tensors)
        run = self.op if torch.compiler.is_compiling() or is_observed(tensors) else self.run
        outputs: list[Tensor] = run(*args, **keywords)
        return outputs

    def _typed(self, name: str, value: Any) -> Any:
        """One tensor may stand for a list. The library also takes a group list of numbers."""
        kind = self._types.get(name)
        if kind == "Tensor[]":
            value = _as_list(value)
            for each in value:
                expect_tensor(name, each)
        elif kind == "Tensor" and name != "group_list":
            expect_tensor(name, value)
        return value

    def _fake(self, *args: Any, **keywords: Any) -> list[Tensor]:
        return self._read(args, keywords).new_outputs()

    def _read(self, args: Any, keywords: dict[str, Any]) -> Call:
        if isinstance(call := self.read(*args, **keywords), str):
            raise UserError(f"torch.ops.autotune.{self.name}: {call}")
        return call

    def run(self, *args: Any, **keywords: Any) -> list[Tensor]:
        call = self._read(args, keywords)
        looks = [
            (name, x.shape, x.stride(), x.dtype, x.device, packing_of(x))
            for name, (_, tensors) in call.operands.items()
            for x in tensors
        ]
        key, routes = (
            (self, switches(), call.out_dtype, *call.fields.items(), *looks),
            memo.answers(),
        )
        try:
            if key not in routes:
                routes[key] = _route(call, bool(self._library(args, keywords)))
            outputs: list[Tensor] | None = routes[key](call)
        except NotPrepared as error:  # for this call only, so the route is not kept
            error.give_way()
            outputs = None
        return self._to_library(args, keywords) if outputs is None else outputs

    def _library(self, args: Any, keywords: dict[str, Any]) -> Callable[..., Any] | None:
        is_on_card = any(x.device.type == "npu" for x in _as_list(args[0]))
        return self.theirs(*args, **keywords) if is_on_card else None

    def _to_library(
        self, args: Any, keywords: dict[str, Any], why: str = "no kernel runs it"
    ) -> list[Tensor]:
        if (theirs := self._library(args, keywords)) is None:
            raise UserError(f"{why}, and there is no library here to hand {self.name} to")
        return list(_as_list(theirs(*args, **keywords)))


def _route(call: Call, has_library: bool) -> Route:
    a = call.tensors("a")[0]
    if a.is_meta or not (len(a) and call.n):
        return Call.new_outputs
    try:
        problem, scattered = problem_of(call)
    except UserError:
        if not has_library:
            raise
        return lambda call: None  # it may take what we cannot, and else it says why
    device, use = a.device, parse_use(None)
    launch = kernel_for(problem, device, use, chip_of(device, None), has_library)
    if launch is None:
        return lambda call: None
    can_yield = has_library and use != "kernel" and not problem.batch_invariant
    return lambda call: launched(launch, problem, call, scattered, can_yield)


def launched(
    launch: Launch, problem: Problem, call: Call, scattered: set[str], has_library: bool
) -> list[Tensor]:
    given = {name: tensors for name, (_, tensors) in call.operands.items()}
    device, outputs, layouts = given["a"][0].device, call.new_outputs(), {"b": problem.layout_b}
    for name in scattered:
        if is_spread(call, problem, name):
            given[name] = [given[name][0].flatten().expand(problem.n)]
        given[name] = [copied(x, layouts.get(name)) for x in given[name]]
    if problem.groups and device.type == "cpu":
        problem.check_group_list("group_list", given[f"group_{problem.group_list}"][0].tolist())
    check_scales(problem, given.get("scale", ()))
    operands = {name: tensors[0] for name, tensors in given.items()} | dict(
        zip(OUTPUTS, outputs, strict=False)
    )
    if problem.weight_list:
        operands |= _listed_operands(problem, given, has_library)
    if not launch(problem.m, *(operands[tensor.name] for tensor in problem.tensors())):
        raise RuntimeError(f"the kernel for {problem} could not be launched")
    return outputs


def _listed_operands(
    problem: Problem, given: dict[str, Tensors], has_library: bool
) -> dict[str, Tensor]:
    """Of each list the tensor that lies first, and the table of the experts' offsets from it."""
    found, offsets, device = {}, [], given["a"][0].device
    for tensor in (each for each in problem.tensors() if each.is_per_group):
        listed = given[tensor.name]
        if device.type == "cpu" and len(listed) > 1:  # the emulator checks bounds by the buffer
            listed = [torch.stack([x.mT if tensor.is_transposed else x for x in listed])]
        found[tensor.name] = first = min(listed, key=lambda x: x.data_ptr())
        if len(listed) == 1:
            offsets += [group * tensor.matrix_stride for group in range(problem.groups)]
        else:
            offsets += [tensor.dtype.elements(x.data_ptr() - first.data_ptr()) for x in listed]
    if (key := (device, tuple(offsets))) not in _offset_tables:
        if device.type == "npu" and is_capturing():
            cure = "make one call with this list of weights before"
            raise NotPrepared(problem, has_library, f"{IN_CAPTURE}; {cure}")
        _offset_tables[key] = torch.tensor(offsets, device="cpu").to(device)
    return found | {"group_offsets": _offset_tables[key]}


def _npu(name: str) -> Callable[..., Any]:
    """By torch.ops, because a program may have bound torch_npu's own name to us."""
    return lambda *_, **__: getattr(torch.ops.npu, name)


_GROUPED = ServedCall(
    "grouped_matmul",
    "Tensor[] x, Tensor[] weight, *, Tensor[]? bias=None, Tensor[]? scale=None, "
    "Tensor[]? antiquant_scale=None, Tensor[]? antiquant_offset=None, "
    "Tensor[]? per_token_scale=None, Tensor? group_list=None, int split_item=0, "
    "int? group_type=None, int group_list_type=0, int act_type=0, int[]? tuning_config=None, "
    "ScalarType? output_dtype=None",
    calls.read_grouped,
    _npu("npu_grouped_matmul"),
)
_SWIGLU = ServedCall(
    "grouped_matmul_swiglu_quant",
    "Tensor x, Tensor[] weight, Tensor[] weight_scale, Tensor x_scale, Tensor group_list, *, "
    "Tensor[]? weight_assist_matrix=None, int dequant_mode=0, int group_list_type=0, "
    "int[]? tuning_config=None, float swiglu_limit=0.",
    calls.read_swiglu,
    lambda x, weight, *_, swiglu_limit=0, **__: swiglu_op(bool(swiglu_limit) or len(weight) > 1),
)
_WEIGHT_QUANT = ServedCall(
    "weight_quant_matmul",
    "Tensor x, Tensor weight, Tensor antiquant_scale, *, Tensor? antiquant_offset=None, "
    "Tensor? bias=None, int antiquant_group_size=0, int inner_precise=0",
    calls.read_weight_quant,
    _npu("npu_weight_quant_batchmatmul"),
)
W4A8 = ServedCall(
    "w4a8_matmul",
    "Tensor x1, Tensor x2, Tensor scale, *, Tensor? offset=None, Tensor? pertoken_scale=None, "
    "ScalarType? output_dtype=None, int[]? group_sizes=None",
    calls.read_w4a8,
    _npu("npu_quant_matmul"),
)


def grouped_matmul(
    x: Tensors,
    weight: Tensors,
    *,
    bias: Tensors | None = None,
    scale: Tensors | None = None,
    offset: Tensors | None = None,
    antiquant_scale: Tensors | None = None,
    antiquant_offset: Tensors | None = None,
    per_token_scale: Tensors | None = None,
    group_list: Tensor | Sequence[int] | None = None,
    activation_input: Tensors | None = None,
    activation_quant_scale: Tensors | None = None,
    activation_quant_offset: Tensors | None = None,
    split_item: int = 0,
    group_type: int | None = None,
    group_list_type: int = 0,
    act_type: int = 0,
    tuning_config: Sequence[int] | None = None,
    output_dtype: torch.dtype | int | None = None,
    x_dtype: torch.dtype | int | None = None,
    weight_dtype: torch.dtype | int | None = None,
    scale_dtype: torch.dtype | int | None = None,
    per_token_scale_dtype: torch.dtype | int | None = None,
) -> list[Tensor]:
    """`torch_npu.npu_grouped_matmul`, with our kernel where one x is cut into groups of rows."""
    if isinstance(group_list, (list, tuple)) and (xs := _as_list(x)):
        expect_tensor("x", xs[0])
        if xs[0].device.type != "npu":
            group_list, group_type = torch.tensor(group_list, device=xs[0].device), group_type or 0
    return _GROUPED(
        x,
        weight,
        bias=bias,
        scale=scale,
        offset=offset,
        antiquant_scale=antiquant_scale,
        antiquant_offset=antiquant_offset,
        per_token_scale=per_token_scale,
        group_list=group_list,
        activation_input=activation_input,
        activation_quant_scale=activation_quant_scale,
        activation_quant_offset=activation_quant_offset,
        split_item=split_item,
        group_type=group_type,
        group_list_type=group_list_type,
        act_type=act_type,
        tuning_config=tuning_config,
        output_dtype=output_dtype,
        x_dtype=x_dtype,
        weight_dtype=weight_dtype,
        scale_dtype=scale_dtype,
        per_token_scale_dtype=per_token_scale_dtype,
    )


def grouped_matmul_swiglu_quant(
    x: Tensor,
    weight: Tensors,
    weight_scale: Tensors,
    x_scale: Tensor,
    group_list: Tensor,
    *,
    smooth_scale: Tensor | None = None,
    weight_assist_matrix: Tensors | None = None,
    bias: Tensor | None = None,
    dequant_mode: int = 0,
    dequant_dtype: torch.dtype | int = 0,
    quant_mode: int = 0,
    quant_dtype: torch.dtype | int = 0,
    group_list_type: int = 0,
    tuning_config: Sequence[int] | None = None,
    x_dtype: torch.dtype | int | None = None,
    weight_dtype: torch.dtype | int | None = None,
    weight_scale_dtype: torch.dtype | int | None = None,
    x_scale_dtype: torch.dtype | int | None = None,
    swiglu_limit: float = 0.0,
) -> tuple[Tensor, Tensor]:
    """`torch_npu.npu_grouped_matmul_swiglu_quant_v2`, and vllm-ascend's `swiglu_limit`."""
    output, scale = _SWIGLU(
        x,
        weight,
        weight_scale,
        x_scale,
        group_list,
        smooth_scale=smooth_scale,
        weight_assist_matrix=weight_assist_matrix,
        bias=bias,
        dequant_mode=dequant_mode,
        # On these cards the only types are fp32 and int8, which have several spellings.
        dequant_dtype=None if dequant_dtype in (0, 6, torch.float32) else dequant_dtype,
        quant_mode=quant_mode or None,
        quant_dtype=None if quant_dtype in (0, 1, torch.int8) else quant_dtype,
        group_list_type=group_list_type,
        tuning_config=tuning_config,
        x_dtype=x_dtype,
        weight_dtype=weight_dtype,
        weight_scale_dtype=weight_scale_dtype,
        x_scale_dtype=x_scale_dtype,
        swiglu_limit=swiglu_limit or None,
    )
    return output, scale


def weight_quant_matmul(
    x: Tensor,
    weight: Tensor,
    antiquant_scale: Tensor,
    antiquant_offset: Tensor | None = None,
    quant_scale: Tensor | None = None,
    quant_offset: Tensor | None = None,
    bias: Tensor | None = None,
    antiquant_group_size: int = 0,
    inner_precise: int = 0,
    weight_dtype: torch.dtype | int | None = None,
) -> Tensor:
    """`torch_npu.npu_weight_quant_batchmatmul`, with our kernel where the output has x's type."""
    return _WEIGHT_QUANT(
        x,
        weight,
        antiquant_scale,
        antiquant_offset=antiquant_offset,
        quant_scale=quant_scale,
        quant_offset=quant_offset,
        bias=bias,
        antiquant_group_size=antiquant_group_size,
        inner_precise=inner_precise,
        weight_dtype=weight_dtype,
    )[0]


def _as_list(given: Any) -> Any:
    return given if isinstance(given, (list, tuple)) else [given]

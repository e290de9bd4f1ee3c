"""The library's calls, with the types and formulas that op-plugin documents for Atlas A2."""

import os
import time

import torch
from torch import bfloat16, float16, float32, int8, int32, int64

from torch_npu._card import card
from torch_npu._tensor import LIBRARY_US, OP_US, NpuTensor, compute

ND, FRACTAL_NZ = 2, 29
_ANY_BIAS = (None, int32, bfloat16, float32)
# Output type, whether there are per-token scales: the types of scale, and of bias.
_QUANT_TYPES = {
    (float16, False): ((int64, float32), (None, int32)),
    (int8, False): ((int64, float32), (None, int32)),
    (bfloat16, False): ((float32, bfloat16), _ANY_BIAS),
    (bfloat16, True): ((float32, bfloat16), _ANY_BIAS),
    (float16, True): ((float32,), (*_ANY_BIAS, float16)),
    (int32, False): ((float32, bfloat16), (None, int32)),
}
_GROUPED_SCALES = {int8: int64, bfloat16: bfloat16, float16: float32}
_GROUPED_BIASES = {int8: int32, bfloat16: float32, float16: float16, float32: float32}


# An argument of type int takes a dtype as its number.
DTYPES = {1: int8, 3: int32, 5: float16, 6: float32, 15: bfloat16}
_libraries = []


def op(parameters, returns="Tensor", namespace="npu"):
    """Makes the function a kernel in torch's dispatcher, and returns the op."""

    def register(function):
        _libraries.append(library := torch.library.Library(namespace, "FRAGMENT"))
        library.define(f"{function.__name__}({parameters}) -> {returns}")
        library.impl(function.__name__, function, "PrivateUse1")
        return getattr(getattr(torch.ops, namespace), function.__name__)

    return register


def get_npu_format(tensor):
    return FRACTAL_NZ if hasattr(tensor.host.untyped_storage(), "fractal_nz") else ND


def npu_format_cast(tensor, acl_format):
    _require(acl_format in (ND, FRACTAL_NZ), "format")
    if not card.has_cast:  # the first starts CANN's Python compiler
        if not (start := os.environ.get("STANDIN_FIRST_CAST", "0")).isdigit():
            raise RuntimeError(f"AclSetCompileopt error 500001: No module named '{start}'")
        time.sleep(int(start))
        card.has_cast = True
    cast = compute(lambda: tensor.host.clone(memory_format=torch.contiguous_format))
    if acl_format == FRACTAL_NZ and card.internal_formats:
        width = 32 // cast.element_size()
        padding = (0, -cast.shape[-1] % width, 0, -cast.shape[-2] % 16)
        blocks = torch.nn.functional.pad(cast.host, padding).unflatten(-1, (-1, width))
        cast.host.untyped_storage().fractal_nz = NpuTensor(blocks.transpose(-3, -2).contiguous())
        cast.untyped_storage().whole = torch.empty(cast.shape, device="meta")
    return cast


@op("Tensor scale, Tensor? offset=None, int? round_mode=0")
def npu_trans_quant_param(scale, offset=None, round_mode=0):
    _require(scale.dtype == float32 and scale.dim() in (1, 2), "scale")
    card.spend(OP_US)

    def pack():
        packed = (scale.host.view(int32).long() & 0xFFFFE000) | 1 << 46
        return packed if offset is None else packed | (offset.host.round().long() & 0x1FF) << 37

    return compute(pack)


@op(
    "Tensor x1, Tensor x2, Tensor scale, *, Tensor? offset=None, Tensor? pertoken_scale=None, "
    "Tensor? bias=None, int? output_dtype=None, int[]? group_sizes=None"
)
def npu_quant_matmul(
    x1,
    x2,
    scale,
    *,
    offset=None,
    pertoken_scale=None,
    bias=None,
    output_dtype=None,
    group_sizes=None,
):
    out = DTYPES[output_dtype or 1]
    if x2.dtype == int32:
        _require(group_sizes == [0, 0, 256] and scale.dtype == int64, "group_sizes or scale")
        _require(pertoken_scale.shape == (len(x1), 1) and bias is None, "pertoken_scale or bias")
        card.spend(LIBRARY_US)
        a, b, assist, scales, tokens = _hosts(x1, x2, offset, scale, pertoken_scale)
        return compute(lambda: _w4a8(a, b, assist, scales, tokens[:, 0]).to(out))
    scales, biases = _QUANT_TYPES.get((out, pertoken_scale is not None), ((), ()))
    _require(x1.dtype == x2.dtype == int8, "x1 or x2")
    _require(max(map(_row_length, (x1, x2))) <= 65535, "last dimension")
    _require(scale.dtype in scales and scale.shape in [(1,), x2.shape[-1:]], "scale")
    _require(getattr(bias, "dtype", None) in biases, "bias")
    _require(pertoken_scale is None or pertoken_scale.shape == x1.shape[-2:-1], "pertoken_scale")
    if scale.dtype == float32 and pertoken_scale is None and out in (float16, int8):
        scale = npu_trans_quant_param(scale, offset)
    card.spend(LIBRARY_US)
    operands = _hosts(x1, x2, bias, scale, pertoken_scale)
    return compute(lambda: _gemm(*operands, out))


@op(
    "Tensor x, Tensor weight, Tensor antiquant_scale, Tensor? antiquant_offset=None, *, "
    "Tensor? bias=None, int antiquant_group_size=0, int inner_precise=0"
)
def npu_weight_quant_batchmatmul(
    x,
    weight,
    antiquant_scale,
    antiquant_offset=None,
    bias=None,
    antiquant_group_size=0,
    inner_precise=0,
):
    _require(antiquant_scale.dtype == x.dtype and x.dim() == weight.dim() == 2, "antiquant_scale")
    _require(bias is None or bias.dtype == _GROUPED_BIASES[x.dtype], "bias")
    card.spend(LIBRARY_US)
    operands = _hosts(x, weight, bias, antiquant_scale, antiquant_offset)
    return compute(lambda: _weight_only(*operands, antiquant_group_size))


@op(
    "Tensor[] x, Tensor[] weight, *, Tensor[]? bias=None, Tensor[]? scale=None, "
    "Tensor[]? antiquant_scale=None, Tensor[]? antiquant_offset=None, "
    "Tensor[]? per_token_scale=None, Tensor? group_list=None, int? split_item=0, "
    "int? group_type=None, int? group_list_type=0, int? act_type=0, int[]? tuning_config=None, "
    "int? output_dtype=None",
    "Tensor[]",
)
def npu_grouped_matmul(
    x,
    weight,
    *,
    bias=None,
    scale=None,
    antiquant_scale=None,
    antiquant_offset=None,
    per_token_scale=None,
    group_list=None,
    split_item=0,
    group_type=None,
    group_list_type=0,
    act_type=0,
    tuning_config=None,
    output_dtype=None,
):
    _require(split_item in (2, 3) and group_type == 0 and not act_type, "split_item or group_type")
    _require(weight[0].dim() == (3 if len(weight) < len(group_list) else weight[0].dim()), "shape")
    out = DTYPES.get(output_dtype, x[0].dtype)
    is_w4a8 = x[0].dtype == int8 and weight[0].dtype == int32
    _require(x[0].dim() == 2 and (x[0].is_contiguous() or x[0].stride(1) == 1), "transposed x")
    if is_w4a8:
        _require(group_list_type == 1 and scale[0].dim() == weight[0].dim(), "group_list or scale")
    else:
        _require(not bias or bias[0].dtype == _GROUPED_BIASES[x[0].dtype], "bias")
        _require(not scale or scale[0].dtype == _GROUPED_SCALES.get(out), "scale")
        _require(not scale or scale[0].shape == weight[0].select(-2, 0).shape, "shape of scale")
    tokens = per_token_scale and per_token_scale[0]

    def multiply(a, tokens, b, bias, scale, antiquant_scale, antiquant_offset):
        if antiquant_scale is not None:
            return _weight_only(a, b, bias, antiquant_scale, antiquant_offset)
        return (
            _w4a8(a, b, bias, scale, tokens) if is_w4a8 else _gemm(a, b, bias, scale, tokens, out)
        ).to(out)

    lists = weight, bias, scale, antiquant_scale, antiquant_offset
    card.spend(LIBRARY_US)
    return compute(lambda: [_by_group(multiply, x[0], tokens, lists, group_list, group_list_type)])


@op(
    "Tensor x, Tensor[] weight, Tensor[] weight_scale, Tensor x_scale, Tensor group_list, *, "
    "Tensor[]? weight_assist_matrix=None, int? dequant_mode=0, int? group_list_type=0, "
    "int[]? tuning_config=None",
    "(Tensor, Tensor)",
)
def npu_grouped_matmul_swiglu_quant_v2(
    x,
    weight,
    weight_scale,
    x_scale,
    group_list,
    *,
    weight_assist_matrix=None,
    dequant_mode=0,
    group_list_type=0,
    tuning_config=None,
):
    is_w4a8 = weight[0].dtype == int32
    _require(len(weight) == 1 and (is_w4a8 or get_npu_format(weight[0]) == FRACTAL_NZ), "weight")
    _require(weight_scale[0].dim() == 2 + dequant_mode, "dequant_mode")

    def multiply(a, tokens, b, assist, scale):
        x = (
            _w4a8(a, b, assist, scale, tokens)
            if is_w4a8
            else _gemm(a, b, None, scale, tokens, float32)
        )
        return _swiglu(x.float())

    def work():
        lists = weight, weight_assist_matrix, weight_scale
        gated = _by_group(multiply, x, x_scale, lists, group_list, group_list_type)
        scales = gated.abs().amax(1) / 127
        return (gated / scales[:, None]).nan_to_num().round().to(int8), scales

    card.spend(LIBRARY_US)
    return compute(work)


@op("Tensor x")
def npu_swiglu(x):
    card.spend(OP_US)
    return compute(lambda: _swiglu(x.host))


@op("Tensor input, Tensor weight, *, int[]? perm_x1=None, int[]? perm_y=None")
def npu_transpose_batchmatmul(input, weight, *, perm_x1=(0, 1, 2), perm_y=None):
    _require(
        tuple(perm_y) == (1, 0, 2) and not any(x % 16 for x in weight.shape[1:]), "perm_y or shape"
    )
    card.spend(LIBRARY_US)
    a, b = input.host.permute(*perm_x1), weight.host
    return compute(lambda: _gemm(a, b, None, None, None, a.dtype).transpose(0, 1).contiguous())


def _by_group(multiply, x, token_scale, lists, group_list, group_list_type):
    """Each of `lists` has one stacked tensor, or one for each expert."""
    _require(group_list.dtype == int64 and group_list_type in (0, 1), "group_list")
    ends = (group_list.host.cumsum(0) if group_list_type else group_list.host).tolist()
    _require(ends[-1] <= len(x), "group_list")
    is_listed, parts = lists[0][0].dim() == 2, []
    for group, rows in enumerate(map(slice, [0, *ends], ends)):
        own = [each and (each[group].host if is_listed else each[0].host[group]) for each in lists]
        parts.append(
            multiply(x.host[rows], None if token_scale is None else token_scale.host[rows], *own)
        )
    return torch.nn.functional.pad(torch.cat(parts), (0, 0, 0, len(x) - ends[-1]))


def _swiglu(x):
    gate, up = x.chunk(2, -1)
    return torch.nn.functional.silu(gate) * up


def _whole(weight):
    if weight.dtype != int32:
        return weight.double()
    return torch.stack([weight << 28 - 4 * i >> 28 for i in range(8)], -1).flatten(-2).double()


def _along_k(values, weight, size=0):
    values = values.reshape(-1, values.shape[-1]).double()
    return values.repeat_interleave(size or -(-len(weight) // len(values)), 0)[: len(weight)]


def _w4a8(a, b, assist, scale, token_scale):
    weights = _whole(b) * _along_k(scale.to(int32).view(float32), b)
    return ((a.double() - 8) @ weights + assist) * token_scale[:, None]


def _weight_only(a, b, bias, scale, offset, size=0):
    weights = _whole(b) + (0 if offset is None else _along_k(offset, b, size))
    weights = (weights * _along_k(scale, b, size)).to(a.dtype)
    return _gemm(a, weights, bias, None, None, a.dtype)


def _gemm(a, b, bias, scale, token_scale, out):
    total = a.double() @ b.double()
    if bias is not None and bias.dtype == int32:
        total, bias = total + bias, None
    if scale is not None and out != int32:
        offset = 0
        if scale.dtype == int64:
            offset = (((scale >> 37) & 0x1FF) ^ 0x100) - 0x100
            scale = (scale & 0xFFFFE000).to(int32).view(float32)
        total = total * scale.double() + offset
    if token_scale is not None:
        total = total * token_scale[:, None]
    if bias is not None:
        total = total + bias
    return (total.round().clamp(-128, 127) if out == int8 else total).to(out)


def _row_length(matrix):
    return matrix.shape[-1 if matrix.stride(-1) == 1 else -2]


def _hosts(*tensors):
    return [tensor if tensor is None else tensor.host for tensor in tensors]


def _require(allowed, what):
    if not allowed:
        raise RuntimeError(f"call aclnn failed, error code is 161002: unsupported {what}")

"""The library's calls, with the types and formulas that op-plugin documents for Atlas A2."""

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


def get_npu_format(tensor):
    return FRACTAL_NZ if hasattr(tensor.host.untyped_storage(), "fractal_nz") else ND


def npu_format_cast(tensor, acl_format):
    _require(acl_format in (ND, FRACTAL_NZ), "format")
    cast = compute(lambda: tensor.host.clone(memory_format=torch.contiguous_format))
    if acl_format == FRACTAL_NZ and card.internal_formats:
        width = 32 // cast.element_size()
        padding = (0, -cast.shape[-1] % width, 0, -cast.shape[-2] % 16)
        blocks = torch.nn.functional.pad(cast.host, padding).unflatten(-1, (-1, width))
        cast.host.untyped_storage().fractal_nz = NpuTensor(blocks.transpose(-3, -2).contiguous())
        cast.untyped_storage().whole = torch.empty(cast.shape, device="meta")
    return cast


def npu_trans_quant_param(scale, offset=None, round_mode=0):
    _require(scale.dtype == float32 and scale.dim() in (1, 2), "scale")
    card.spend(OP_US)

    def pack():
        packed = (scale.host.view(int32).long() & 0xFFFFE000) | 1 << 46
        return packed if offset is None else packed | (offset.host.round().long() & 0x1FF) << 37

    return compute(pack)


def npu_quant_matmul(
    x1, x2, scale, *, offset=None, pertoken_scale=None, bias=None, output_dtype=None
):
    out = output_dtype or int8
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


def npu_grouped_matmul(
    x,
    weight,
    *,
    bias=None,
    scale=None,
    per_token_scale=None,
    group_list=None,
    split_item=0,
    group_type=None,
    output_dtype=None,
):
    _require(split_item in (2, 3) and group_type == 0, "split_item or group_type")
    _require(group_list.dtype == int64 and x[0].dim() == 2 and weight[0].dim() == 3, "shape")
    out = output_dtype or x[0].dtype
    _require(x[0].is_contiguous() or x[0].stride(1) == 1, "transposed x")
    _require(not bias or bias[0].dtype == _GROUPED_BIASES[x[0].dtype], "bias")
    _require(not scale or scale[0].dtype == _GROUPED_SCALES.get(out), "scale")
    _require(not scale or scale[0].shape == weight[0].shape[::2], "shape of scale")
    lists = (x, weight, bias, scale, per_token_scale)
    a, b, biases, scales, tokens = _hosts(*(each and each[0] for each in lists))

    def work():
        ends = group_list.host.tolist()
        _require(ends[-1] == len(a), "group_list")
        parts = []
        for group, rows in enumerate(map(slice, [0, *ends], ends)):
            own = [x if x is None else x[i] for x, i in [(biases, group), (scales, group)]]
            parts.append(
                _gemm(a[rows], b[group], *own, tokens if tokens is None else tokens[rows], out)
            )
        return [torch.cat(parts)]

    card.spend(LIBRARY_US)
    return compute(work)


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

"""Sends a model's linear layers through `autotune.matmul`."""

from typing import TypeVar

import torch
from torch import Tensor, nn

from autotune.ops.custom_op import matmul
from autotune.ops.kernels import parse_use
from autotune.space import find_chip

Model = TypeVar("Model", bound=nn.Module)

_DTYPES = (torch.float16, torch.bfloat16, torch.float32)


class TunedLinear(nn.Linear):
    use: str | None = None
    chip: str | None = None

    def forward(self, input: Tensor) -> Tensor:
        weight = self.weight
        is_ours = input.dtype == weight.dtype and weight.dtype in _DTYPES and not input.is_nested
        if not is_ours or torch._C._is_any_autocast_enabled():
            return super().forward(input)
        return matmul(input, weight.t(), bias=self.bias, use=self.use, chip=self.chip)


def swap_linear(model: Model, *, use: str | None = None, chip: str | None = None) -> Model:
    """Makes every `nn.Linear` of `model` call `matmul`, in place, and returns the model.

    Only the layers' class changes, so hooks, tied weights and the state dict stay as they are.
    Subclasses, and sharded or quantised weights, multiply in their own way and are left alone.
    """
    options = {"use": use and parse_use(use), "chip": chip and find_chip(chip).name}
    for layer in model.modules():
        if type(layer) in (nn.Linear, TunedLinear) and type(layer.weight) is nn.Parameter:
            layer.__class__ = TunedLinear
            vars(layer).update(options)
    return model

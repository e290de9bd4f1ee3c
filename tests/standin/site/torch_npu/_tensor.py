"""Tensors on device "npu": each wraps the CPU tensor that holds its bytes."""

import functools
import os

import torch
from torch.utils._python_dispatch import return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map_only

from torch_npu._card import LAST_ERROR, card

aten = torch.ops.aten
OP_US = 100
LIBRARY_US = float(os.environ.get("STANDIN_LIBRARY_US", 50))
GEMMS = {aten.mm.default, aten.mm.dtype, aten.bmm.default, aten.addmm.default, aten.baddbmm.default}


class NpuTensor(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, host):
        tensor = cls._make_wrapper_subclass(
            cls,
            host.shape,
            strides=host.stride(),
            storage_offset=host.storage_offset(),
            dtype=host.dtype,
            device=torch.device("npu", card.index),
        )
        storage = tensor.untyped_storage().host = host.untyped_storage()
        card.storages[storage.data_ptr()] = storage
        return tensor

    @property
    def host(self):
        """By its storage, which `.data = ...` replaces."""
        place = self.untyped_storage().host, self.storage_offset(), self.shape, self.stride()
        return torch.empty(0, dtype=self.dtype, device="cpu").set_(*place)

    def data_ptr(self):
        # An NZ tensor's shape and strides say nothing about its bytes, which are kept apart.
        packed = getattr(self.host.untyped_storage(), "fractal_nz", None)
        return (self.host if packed is None else packed).data_ptr()

    def __repr__(self):
        return f"NpuTensor({self.host})"

    @classmethod
    def __torch_dispatch__(cls, op, types, args, kwargs=None):
        return dispatch(op, *args, **(kwargs or {}))


def dispatch(op, *args, **kwargs):
    """Custom ops and GEMMs go on through torch's dispatcher, as those of real tensors do."""
    if op.namespace == "aten" and op not in (*GEMMS, aten.linear.default, aten.matmul.default):
        return _run(op, *args, **kwargs)
    keys = torch.DispatchKeySet(torch.DispatchKey.PrivateUse1)
    select = torch.DispatchKey.BackendSelect
    keys = keys.add(select) if op.has_kernel_for_dispatch_key(select) else keys
    return op.redispatch(keys, *args, **kwargs)


def _run(op, *args, **kwargs):
    if op.overloadpacket is aten._int_mm:
        raise NotImplementedError(f"{op} is not supported on the NPU")
    on_cpu = [x for x in tree_leaves(args) if type(x) is torch.Tensor and x.dim()]
    if on_cpu and op.overloadpacket is not aten.copy_:
        raise RuntimeError(f"{op}: expected all tensors to be on the same device")
    host_args, host_kwargs = tree_map_only(NpuTensor, lambda x: x.host, (args, kwargs))
    if "device" in kwargs:
        host_kwargs["device"] = "cpu"

    def work():
        if op is aten.mm.dtype:  # the CPU has no kernel for it
            return host_args[0].to(args[2]) @ host_args[1].to(args[2])
        return op(*host_args, **host_kwargs)

    if op.is_view:
        with torch.inference_mode(args[0].is_inference()):  # a view is of its base's kind
            result = tree_map_only(torch.Tensor, NpuTensor, work())
        return return_and_correct_aliasing(op, args, kwargs, result)
    card.check()
    if _reads_back(op, args, kwargs):
        card.synchronize()
        return work()
    card.spend(LIBRARY_US if op in GEMMS else OP_US)
    if op._schema.is_mutable:
        card.enqueue(work)
        if on_cpu:  # the caller may reuse its memory as soon as the copy returns
            card.synchronize()
        return kwargs.get("out", args[0])
    return compute(work)


def compute(work):
    """An op that returns new tensors."""
    card.drain()
    result = work()
    if card.graph is not None:
        for index, tensor in enumerate(tree_leaves(result)):
            card.submit(lambda i=index, to=tensor: to.copy_(tree_leaves(work())[i]))
    return tree_map_only(torch.Tensor, NpuTensor, result)


def _reads_back(op, args, kwargs):
    if op.overloadpacket is aten.copy_:
        return not isinstance(args[0], NpuTensor)
    to_cpu = getattr(kwargs.get("device"), "type", None) == "cpu"
    return to_cpu or op.overloadpacket in (aten._local_scalar_dense, aten.equal)


def _allocate(size, stride=None, *, dtype=None, **_):
    card.check()
    if card.failing_allocations and dtype == torch.uint8:
        card.failing_allocations -= 1
        LAST_ERROR.value = 207001
        raise torch.OutOfMemoryError("NPU out of memory. Tried to allocate 2.00 MiB")
    host = (
        torch.empty_strided(size, stride, dtype=dtype, device="cpu")
        if stride
        else torch.empty(size, dtype=dtype, device="cpu")
    )
    torch.empty(0, dtype=torch.uint8, device="cpu").set_(host.untyped_storage()).fill_(
        0xAB
    )  # never zero by luck
    return NpuTensor(host)


_library = torch.library.Library("aten", "IMPL")
_library.impl("empty.memory_format", _allocate, "PrivateUse1")
_library.impl("empty_strided", _allocate, "PrivateUse1")
_library.impl("_copy_from", lambda x, to, *_: (to.host.copy_(x), to)[1], "PrivateUse1")
for _op in GEMMS:
    _library.impl(_op, functools.partial(_run, _op), "PrivateUse1")

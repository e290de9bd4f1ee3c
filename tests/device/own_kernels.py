"""Kernels as a user would write them, some with faults planted."""

import ctypes
import time

import torch

from autotune import Problem
from autotune.runtime.library import has_library_call, library_call

STARTED = set()


def blocked(a, b, c, *, block_k, rule_mask=0, ignored_mask=0):
    """Its 'compiler' drops K's tail when bits 2 and 8 are both set, and ignores one option."""
    depth = a.shape[1] - (a.shape[1] % block_k if rule_mask & 10 == 10 else 0)
    c.zero_()
    for start in range(0, depth, block_k):
        c += a[:, start : start + block_k].int() @ b[start : start + block_k].int()
    return f"binary for {block_k} and {rule_mask}"


def planted(a, b, c, *, fault):
    if fault == "segfault":
        ctypes.string_at(0)
    if fault == "stuck":
        ctypes.PyDLL(None).pause()  # native code that keeps the interpreter's lock
    if fault == "raises":
        raise MemoryError("out of shared memory")
    if fault == "returns":
        return a.int() @ b.int()
    if fault == "overruns":
        c.as_strided((1,), (1,), c.storage_offset() + c.numel()).zero_()
    if fault != "idle":
        rows = len(a) - (fault == "last row")
        c[:rows] = a[:rows].int() @ b.int()
    if fault == "spoils":
        a.zero_()
    return c


def two_steps(a, b, c, *, pause_s):
    time.sleep(pause_s)
    c.copy_(a.int() @ b.int())


def slow_start(a, b, c, *, cause):
    """Blocks the host for a while on the stand-in card, as a compiler or a hung kernel would."""
    if cause not in STARTED:
        from torch_npu._card import card

        STARTED.add(cause)
        card.hanging = cause == "hang"
        time.sleep(60 if card.hanging else 3)
    c.copy_(a.int() @ b.int())


def library(a, b, c, *, fields, **fused):
    """The call that winners are compared with, so that it gets validated too."""
    problem = Problem(**fields)
    assert has_library_call(problem, a.device.type)
    c.copy_(library_call(problem, {"a": a, "b": b, "c": c, **fused})())


def anything(a, b, c, *, bias=None, scale=None, token_scale=None, group_ends=None):
    """Uses every operand in the shape that docs/own-kernels.md promises."""
    if b.dim() == 3 + (group_ends is not None) and a.dim() == 2:  # NZ
        b = b.transpose(-3, -2).flatten(-2)[..., : a.shape[1], : c.shape[1]]
    if group_ends is not None:
        ends = group_ends.tolist()
        for group, rows in enumerate(map(slice, [0, *ends], ends)):
            anything(a[rows], b[group], c[rows], bias=bias[group])
        return
    total = a.double() @ b.double() + (0 if bias is None else bias)
    if scale is not None:
        total = total * scale * token_scale[:, None]
    c.copy_(total.to(torch.float32) if c.is_floating_point() else total)


def waiting(a, b, c):
    c.copy_((a.cpu().int() @ b.cpu().int()).to(c.device))

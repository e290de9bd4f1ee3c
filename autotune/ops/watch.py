"""Tells listeners of every GEMM that torch runs in this process.

A dispatch mode would see one thread, slow every other op and switch torch.compile off. So the
GEMM ops alone get a kernel at BackendSelect, the last stop before any device's own.
"""

import functools
import threading
from collections.abc import Callable
from typing import Any

import torch
from torch._subclasses import FakeTensor

from autotune.errors import UserError
from autotune.ops.calls import GEMM_OPS
from autotune.ops.inference import describe, output_shape
from autotune.space import Problem

Listener = Callable[[Problem | str], object]  # text says why a GEMM is no Problem

listeners: tuple[Listener, ...] = ()
_libraries: list[torch.library.Library] = []
_lock = threading.Lock()
_thread = threading.local()


def add(listener: Listener) -> None:
    global listeners
    with _lock:
        if not listeners:
            _libraries.extend(map(_hook, GEMM_OPS))
        listeners = (*listeners, listener)


def remove(listener: Listener) -> None:
    global listeners
    with _lock:
        listeners = tuple(other for other in listeners if other != listener)
        while _libraries and not listeners:
            _libraries.pop()._destroy()


def _hook(qualified: str) -> torch.library.Library:
    namespace, _, name = qualified.partition("::")
    library = torch.library.Library(namespace, "IMPL")
    kernel = functools.partial(torch.compiler.disable(_pass_on), qualified)  # or it gets traced
    library.impl(name, kernel, "BackendSelect", with_keyset=True)
    return library


def _pass_on(qualified: str, keys: Any, *args: Any, **kwargs: Any) -> Any:
    is_nested = getattr(_thread, "is_inside", False)  # an op that is made of others counts once
    _thread.is_inside = True
    try:
        op = torch._library.utils.lookup_op(qualified)
        result = op.redispatch(keys.remove(torch.DispatchKey.BackendSelect), *args, **kwargs)
        if not is_nested and (found := _problem(qualified, args, kwargs)):
            for listener in listeners:
                listener(found)
        return result
    finally:
        _thread.is_inside = is_nested


def _problem(qualified: str, args: Any, kwargs: Any) -> Problem | str | None:
    """None if nothing is multiplied, as when torch.compile only traces the call."""
    try:
        x, out_dtype, relu = GEMM_OPS[qualified](*args, **kwargs)
        if any(each.layout != torch.strided or each.is_nested for each in x.given().values()):
            return "an operand is not a dense tensor"
        if isinstance(x.a, FakeTensor) or 0 in (*output_shape(x), x.a.shape[-1]):
            return None
        return describe(x, out_dtype, relu).problem
    except UserError as error:
        return str(error)

"""Tells listeners of every GEMM that torch runs here, and lets a substitute run it instead.

A dispatch mode would see one thread, slow every other op and switch torch.compile off. So the
GEMM ops alone get a kernel at BackendSelect, the last stop before any device's own.
"""

import functools
import re
import threading
from collections.abc import Callable, Collection
from typing import Any

import torch
from torch._subclasses import FakeTensor

from autotune.errors import UserError
from autotune.ops.calls import Call, problem_of
from autotune.ops.inference import describe, output_shape
from autotune.ops.readers import GEMM_OPS
from autotune.space import Problem

Listener = Callable[[Problem | str], object]  # text says why a GEMM is no Problem
# Takes an op's name and arguments, and returns its result, or None to let the op run.
Substitute = Callable[[str, Any, Any], Any]

_GEMM_WORD = re.compile(r"[:_](b?mm|addmm|(batch)?matmul|ge?mm|linear|ffn)(v2)?($|[_.])", re.I)
_NO_PRODUCT = re.compile(r"backward|prepack|unpack|_pack_|reorder|schedul|meta")
# A card has one op for attention. Elsewhere torch may spell it out, before BackendSelect too.
_ATTENTION = "aten::_scaled_dot_product_attention_math"

listeners: tuple[Listener, ...] = ()
_substitutes: dict[str, Substitute] = {}
_hooks: dict[str, torch.library.Library] = {}
_lock = threading.Lock()


class _Thread(threading.local):
    is_inside = False  # an op that is made of others counts once
    noted = 0


_thread = _Thread()


def add(listener: Listener) -> None:
    global listeners
    with _lock:
        listeners = (*listeners, listener)
        _update_hooks()


def remove(listener: Listener) -> None:
    global listeners
    with _lock:
        listeners = tuple(other for other in listeners if other != listener)
        _update_hooks()


def substitute(ops: Collection[str], run: Substitute) -> None:
    with _lock:
        _substitutes.update(dict.fromkeys(ops, run))
        _update_hooks()


def _update_hooks() -> None:
    wanted = set(_substitutes)
    if listeners:
        named = filter(_GEMM_WORD.search, torch._C._dispatch_get_all_op_names())
        wanted |= {*GEMM_OPS, _ATTENTION, *(x for x in named if not _NO_PRODUCT.search(x))}
    for qualified in _hooks.keys() - wanted:
        _hooks.pop(qualified)._destroy()
    for qualified in wanted - _hooks.keys():
        namespace, _, name = qualified.partition("::")
        library = _hooks[qualified] = torch.library.Library(namespace, "IMPL")
        hook = _known if qualified in GEMM_OPS else _unknown
        hook, *early = (
            (_unseen, "AutogradMeta", "AutogradCPU") if qualified == _ATTENTION else (hook,)
        )
        kernel = functools.partial(torch.compiler.disable(hook), qualified)  # or it gets traced
        for key in ("BackendSelect", *early):
            library.impl(name, kernel, key, with_keyset=True)


_op = functools.cache(torch._library.utils.lookup_op)


def _pass_on(qualified: str, keys: Any, args: Any, kwargs: Any) -> Any:
    return _op(qualified).redispatch(keys.remove(torch.DispatchKey.BackendSelect), *args, **kwargs)


def _known(qualified: str, keys: Any, /, *args: Any, **kwargs: Any) -> Any:
    if _thread.is_inside:
        return _pass_on(qualified, keys, args, kwargs)
    _thread.is_inside = True
    try:
        run = _substitutes.get(qualified)
        result = run(qualified, args, kwargs) if run else None
        result = _pass_on(qualified, keys, args, kwargs) if result is None else result
        if listeners:
            _tell(_problem(qualified, args, kwargs))
        return result
    finally:
        _thread.is_inside = False


def _unknown(qualified: str, keys: Any, /, *args: Any, **kwargs: Any) -> Any:
    """It may be made of ops that we know."""
    before, result = _thread.noted, _pass_on(qualified, keys, args, kwargs)
    if _thread.noted == before and not (_thread.is_inside or isinstance(result, FakeTensor)):
        _tell(f"{qualified} has no kernel here")
    return result


def _unseen(qualified: str, keys: Any, /, *args: Any, **kwargs: Any) -> Any:
    was_inside, _thread.is_inside = _thread.is_inside, True
    try:
        return _op(qualified).decompose(*args, **kwargs)
    finally:
        _thread.is_inside = was_inside


def _tell(found: Problem | str | None) -> None:
    _thread.noted += 1
    for listener in listeners if found else ():
        listener(found or "")


def _problem(qualified: str, args: Any, kwargs: Any) -> Problem | str | None:
    """None if nothing is multiplied, as when torch.compile only traces the call."""
    try:
        found = GEMM_OPS[qualified](*args, **kwargs)
        if isinstance(found, Call):
            a = found.tensors("a")[0]
            if isinstance(a, FakeTensor) or not a.numel():
                return None
            return problem_of(found)[0]
        x, options = found
        if any(each.layout != torch.strided or each.is_nested for each in x.given().values()):
            return "an operand is not a dense tensor"
        if isinstance(x.a, FakeTensor) or 0 in (*output_shape(x, options), x.a.shape[-1]):
            return None
        return describe(x, options).usual
    except UserError as error:
        return str(error)

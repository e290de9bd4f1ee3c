"""The user's Python function over tensors: how it is imported and called."""

import contextlib
import functools
import inspect
import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

from autotune.child import deadline
from autotune.errors import Failure, MachineError
from autotune.home import digest
from autotune.runner.declarations import declarations
from autotune.runner.device.card import Card, DeviceKernel
from autotune.runner.device.timing import Call
from autotune.runner.importing import find_function
from autotune.runner.job import UserKernel
from autotune.runtime.tensors import named_views
from autotune.space import Problem
from autotune.space.schedule import Knobs

JIT_SECONDS = 300
LOCKED_SECONDS = 30  # for which a compiler may keep the interpreter's lock


def is_interpreted() -> bool:
    """Whether Triton is told to run its kernels in NumPy, in any spelling that it knows."""
    return os.environ.get("TRITON_INTERPRET", "").lower() in ("1", "true", "on", "yes", "y")


class FunctionKernel(DeviceKernel):
    def __init__(self, card: Card, problem: Problem, variant: UserKernel) -> None:
        super().__init__(card, problem)
        with deadline(JIT_SECONDS, f"importing {variant.file}"):
            self._function = find_function(variant.file, variant.function)
        self._config = dict(variant.config)
        fused = dict.fromkeys(tensor.name for tensor in problem.tensors() if tensor.is_vector)
        try:
            inspect.signature(self._function).bind("a", "b", "c", **fused, **self._config)
        except (TypeError, ValueError) as error:  # a native function may show no signature
            call = ", ".join(["a, b, c", *(f"{name}=..." for name in [*fused, *self._config])])
            raise MachineError(
                f"{variant.file}: cannot call {variant.function}({call}): {error}."
            ) from None
        declared = declarations(self._function).items()
        self._hooks = {name: each.prepare for name, each in declared if each.prepare}
        self.bounds = {name: each.bounds for name, each in declared if each.bounds}
        if len(self.bounds) > 1 and problem.dtype != "int8":
            raise MachineError(
                f"{variant.file}: with {problem.dtype}, only one of a and b can have bounds. "
                "The checks choose the other's values so that every sum is exact."
            )

    def bind(self, m: int, data: Sequence[torch.Tensor]) -> Call:
        return self._call(self._arguments(m, data))

    def launch(self, m: int, data: Sequence[torch.Tensor]) -> None:
        with _time_to_compile(self.card.device):
            arguments = self._arguments(m, data)
            before = {name: _contents(arguments.get(name)) for name in self._hooks}
            returned = self._call(arguments)()
        for name, contents in before.items():
            if _contents(arguments.get(name)) != contents:
                raise Failure("wrong", f"the kernel changed its prepared input {name}")
        # A new tensor could sit on freed memory that still holds another variant's right answer.
        if isinstance(returned, torch.Tensor) and returned.data_ptr() != data[2].data_ptr():
            raise Failure("wrong", "the function returned a new tensor; it has to write into c")
        self.binary_hash = self.binary_hash or _hash_of(returned)

    def _arguments(self, m: int, data: Sequence[torch.Tensor]) -> dict[str, Any]:
        arguments = named_views(self.problem, m, data)
        for name, hook in self._hooks.items():
            if name in arguments:  # a config's problems need not all have a bias
                # On a copy, so that it may work in place: the finalists share the original.
                arguments[name] = hook(arguments[name].clone(), **_knobs_for(hook, self._config))
        return arguments

    def _call(self, arguments: dict[str, Any]) -> Call:
        fused = dict(arguments)
        matrices = [fused.pop(name) for name in "abc"]
        return functools.partial(self._function, *matrices, **fused, **self._config)


def _knobs_for(hook: Callable[..., object], config: Knobs) -> Knobs:
    try:
        parameters = inspect.signature(hook).parameters
    except ValueError:  # torch's own functions show none
        return {}
    takes_all = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
    return {name: value for name, value in config.items() if takes_all or name in parameters}


def _contents(prepared: object) -> list[bytes]:
    """Of the tensors that a hook returned. As bytes, since their padding may hold NaN."""
    if isinstance(prepared, torch.Tensor):
        return [prepared.detach().cpu().flatten().contiguous().view(torch.uint8).numpy().tobytes()]
    parts = prepared if isinstance(prepared, tuple | list) else ()
    return [contents for part in parts for contents in _contents(part)]


@contextlib.contextmanager
def _time_to_compile(device: torch.device) -> Iterator[None]:
    """Holds back the worker's deadline while the device is idle.

    A call may take long because it compiles, or because it waits for a kernel that hangs. Only
    the device can tell which, and on the CPU nothing can.
    """
    if device.type == "cpu":
        yield
        return
    stream, returned = torch.get_device_module(device).current_stream(device), threading.Event()

    def watch() -> None:
        until = time.monotonic() + JIT_SECONDS
        with contextlib.suppress(RuntimeError):  # a fault, which the caller meets as well
            while not returned.wait(0.5) and time.monotonic() < until:
                if stream.query():
                    with deadline(LOCKED_SECONDS, "compiling"):  # leaving restarts the outer one
                        returned.wait(0.5)

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield
    finally:
        returned.set()
        watcher.join()


def _hash_of(compiled: object) -> str | None:
    if hasattr(compiled, "get_kernel_source"):  # TileLang's kernel
        code = compiled.get_kernel_source()
    else:  # Triton's, or the code itself
        code = getattr(compiled, "kernel", compiled)
    code = code.encode() if isinstance(code, str) else code
    return digest(code)[:16] if isinstance(code, bytes) else None

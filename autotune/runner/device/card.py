"""The one torch device that a worker owns, a kernel on it, and who is to blame when it raises."""

import contextlib
import ctypes
import os
import re
import traceback
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from importlib.util import find_spec
from pathlib import Path

import torch

from autotune.errors import Failure, MachineError, Status, is_our_bug
from autotune.runner.device.timing import Call
from autotune.runner.operand import GUARD_BYTES, Operand
from autotune.runtime.toolchain import card_nodes
from autotune.space import Problem

NPU_TIMEOUT_S = 10  # torch_npu's own is 547
# The runtime's codes for a cube, a vector or a mixed kernel that ran past that.
_TIMED_OUT = re.compile(r"\b(507014|507034|507048)\b")


def any_device_type() -> str:
    """Where the user's own kernels run."""
    if card_nodes():
        return "npu"  # also if torch cannot see it: that is an error, and no reason to time the CPU
    with contextlib.suppress(ImportError):
        import torch_npu  # noqa: F401 (not every release loads with torch)
    modules = {name: getattr(torch, name, None) for name in ("npu", "cuda", "xpu")}
    return next((name for name, found in modules.items() if found and found.is_available()), "cpu")


class Card:
    def __init__(self, device_type: str, index: int) -> None:
        if device_type == "npu":
            _import_torch_npu()
        self._module = torch.get_device_module(device_type)
        if device_type == "cpu":
            self.device, self.name = torch.device("cpu"), "cpu"
            return
        if index >= (count := self._module.device_count()):
            raise MachineError(
                f"There is no {device_type} device {index}: torch sees {count}. Check the driver, "
                "and which devices are visible to this process."
            )
        self.device = torch.device(device_type, index)
        self._module.set_device(self.device)
        self.name = self._module.get_device_name(index)
        self._check_health()
        if device_type == "npu":
            _shorten_timeout()  # only now: torch_npu sets its own along with the first op

    def upload(self, operands: Sequence[Operand]) -> list[torch.Tensor]:
        """Copies of the operands' bytes, guard bands included."""
        try:
            return [torch.from_numpy(each.memory).to(self.device, copy=True) for each in operands]
        except RuntimeError as error:
            raise MachineError(f"The operands cannot be put on {self.device}: {error}") from None

    def download(self, memories: Sequence[torch.Tensor], operands: Sequence[Operand]) -> None:
        self._module.synchronize()
        for memory, operand in zip(memories, operands, strict=True):
            torch.from_numpy(operand.memory).copy_(memory)

    @contextlib.contextmanager
    def blaming_the_variant(self) -> Iterator[None]:
        """Turns what a kernel or its compiler raises into a Failure."""
        try:
            yield
        except (Failure, MachineError):
            raise
        except Exception as error:
            if is_our_bug(error):
                raise
            reason = "".join(traceback.format_exception_only(error)).strip()[:4000]
            status = self._status_after(reason)
            if status == "compile_error":  # a fault surfaces later, so its place says nothing
                place = traceback.extract_tb(error.__traceback__)[-1]
                reason += f" ({Path(place.filename).name}:{place.lineno})"
            raise Failure(status, reason) from None

    def _status_after(self, reason: str) -> Status:
        if _TIMED_OUT.search(reason):
            return "timeout"
        try:
            self._check_health()
        except RuntimeError:
            return "crash"  # after a fault the device takes no more work from this process
        return "compile_error"

    def _check_health(self) -> None:
        torch.ones(1, device=self.device).cpu()


def inside_guards(memories: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    return [memory[GUARD_BYTES:-GUARD_BYTES] for memory in memories]


class DeviceKernel(ABC):
    binary_hash: str | None = None

    def __init__(self, card: Card, problem: Problem) -> None:
        self.card, self.problem = card, problem

    def workspace_bytes(self, m: int) -> int | None:
        return None

    @abstractmethod
    def bind(self, m: int, data: Sequence[torch.Tensor]) -> Call:
        """One launch on these operands, given as bytes, with all else done beforehand."""

    def launch(self, m: int, data: Sequence[torch.Tensor]) -> None:
        """Leaves the result in C."""
        self.bind(m, data)()

    def run(self, m: int, operands: Sequence[Operand]) -> None:
        memories = self.card.upload(operands)
        with self.card.blaming_the_variant():
            self.launch(m, inside_guards(memories))
            self.card.download(memories, operands)


def _import_torch_npu() -> None:
    # vllm-ascend's own ops are the library for some calls. vLLM names them before CANN starts.
    if spec := find_spec("vllm_ascend"):
        name, ops = "ASCEND_CUSTOM_OPP_PATH", "_cann_ops_custom/vendors/custom_transformer"
        paths = [f"{folder}/{ops}" for folder in spec.submodule_search_locations or ()]
        os.environ[name] = ":".join(filter(None, [*paths, os.environ.get(name)]))
    try:
        import torch_npu  # noqa: F401
    except (ImportError, RuntimeError) as error:
        raise MachineError(
            f"torch_npu cannot be imported ({error}). Install the torch-npu release that matches "
            "torch and CANN, and run `source set_env.sh` from CANN."
        ) from None


def _shorten_timeout() -> None:
    # torch_npu's own call for this is missing from the releases that go with CANN 8.3.
    if code := ctypes.CDLL("libascendcl.so").aclrtSetOpExecuteTimeOut(NPU_TIMEOUT_S):
        raise MachineError(f"aclrtSetOpExecuteTimeOut failed with error {code}.")

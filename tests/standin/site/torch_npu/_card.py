"""The card: a task queue, streams, and a host and a device clock that move only by rule."""

import ctypes
import functools
import os
import re
import time
import traceback
import weakref
import zlib
from pathlib import Path

import numpy as np

from autotune.emulator.kernel import Buffer, EmulatedKernel, Source
from autotune.errors import Failure
from autotune.space.chip import find_chip

try:
    RUNTIME, ACL = ctypes.CDLL("libruntime.so"), ctypes.CDLL("libascendcl.so")
except OSError as error:
    raise ImportError(f"{error}. Please run 'source set_env.sh' in the CANN path.") from None

CHIP = os.environ.get("STANDIN_CHIP", "Ascend910B3")
CORES = int(os.environ.get("STANDIN_CORES", find_chip(CHIP).cores))
STREAM = 0x7F00_0000_1000  # past 32 bits, which an undeclared ctypes argument would lose
LAST_ERROR = ctypes.c_int.in_dll(ACL, "standin_last_error")
WEDGED = Path(os.environ["ASCEND_HOME_PATH"], "wedged")
HOST_US = 10  # for each call
HOST_LAUNCH_US = 300  # far more than a small kernel takes


class Card:
    def __init__(self):
        self.index = 0
        self.queue = []
        self.graph = None  # the work being captured
        self.fault = None
        self.host_us = self.device_us = 0.0
        self.storages = weakref.WeakValueDictionary()
        self.started = self.hanging = False
        self.settled = {}
        self.internal_formats = self.has_cast = False
        self.stream = 0
        self.barriers = {}  # by stream: the streams that have waited for its unfinished barrier
        self.failing_allocations = 0

    def check(self):
        if not self.started:
            self.started = True
            ACL.aclrtSetOpExecuteTimeOut(547)
            with WEDGED.with_name("visible.log").open("a") as log:
                print(os.environ.get("ASCEND_RT_VISIBLE_DEVICES", "all"), file=log)
        if self.fault or WEDGED.exists():
            raise RuntimeError(f"NPU function error, error code is {self.fault or 507015}")

    def spend(self, device_us, host_us=HOST_US):
        self.host_us += host_us
        self.device_us = max(self.device_us, self.host_us) + device_us

    def enqueue(self, work):
        """An op waits in the task queue for as long as it may; a direct launch overtakes it."""
        self.queue.append(work)
        if os.environ.get("TASK_QUEUE_ENABLE") == "0":
            self.drain()

    def drain(self):
        while self.queue:
            self.submit(self.queue.pop(0))

    def submit(self, work):
        if self.graph is None:
            work()
        else:
            self.graph.append(work)

    def synchronize(self):
        if self.graph is not None:
            raise RuntimeError("NPU function error: a captured stream cannot be synchronized")
        self.drain()
        self.check()
        self.host_us = max(self.host_us, self.device_us)
        self.barriers.clear()

    def launch(self, text, stream, m, count, pointers):
        memories = [self._memory_from(pointers[index]) for index in range(count)]
        if stream != self.handle(self.index) or None in memories:
            self.fault = 507015
            return 0
        if b"standin: no launch" in text or os.environ.get("STANDIN_NO_LAUNCH"):
            LAST_ERROR.value = 507035
            return 0
        if b"CrossCoreSetFlag<SYNC_ALL_CORES" in text:
            self._enter_barrier(int(re.search(rb"\bCORES = (\d+)", text)[1]))
        work = functools.partial(self._execute, text.decode(), m, memories)
        try:
            self.submit(work)
        except Failure:
            return 1
        except Exception:  # ctypes would drop it
            traceback.print_exc()
            self.fault = 507015
        return 0

    def handle(self, index):
        return STREAM + index + 64 * self.stream

    def _enter_barrier(self, cores):
        if cores > CORES or any(self.stream not in after for after in self.barriers.values()):
            self.fault = 507014
        self.barriers = {self.stream: {self.stream}}

    def _memory_from(self, pointer):
        """The bytes from there to the end of its allocation, and the storage that owns them."""
        if not pointer:  # an empty tensor
            return np.empty(0, np.uint8), None
        for start, storage in self.storages.items():
            if start <= pointer < start + storage.nbytes():
                size = start + storage.nbytes() - pointer
                return np.ctypeslib.as_array((ctypes.c_uint8 * size).from_address(pointer)), storage
        return None

    def _execute(self, text, m, memories):
        if "standin: hang" in text:
            if (limit := ctypes.c_uint.in_dll(ACL, "standin_timeout_s").value) > 60:
                time.sleep(limit)
            self.fault = 507014
        if "standin: wedge" in text:
            WEDGED.touch()
        if "standin: fault" in text:
            self.fault = 507015
        if self.fault:
            return
        kernel = compiled(text)
        names = [f"argument {index}" for index in range(len(memories))]
        names[2] = "c"
        if has_workspace := kernel.workspace_bytes(m) is not None:
            names[-1] = "workspace"
        if "uint8_t* outScale" in text:
            names[-1 - has_workspace] = "out_scale"
        pairs = zip(names, memories, strict=True)
        buffers = [Buffer(name, len(data), data.ctypes.data, data) for name, (data, _) in pairs]
        if "uint8_t* groupOffsets" in text:  # an expert may lie in any allocation further on
            top = max(start + storage.nbytes() for start, storage in self.storages.items())
            for buffer in buffers:
                if buffer.name.startswith("argument") and buffer.address:
                    buffer.nbytes, buffer.live_bytes = top - buffer.address, buffer.nbytes

        def state():
            return text, m, *(zlib.crc32(buffer.data) for buffer in buffers)

        # Timing repeats a launch a hundred times; one that changed nothing need not run again.
        before = state()
        if (time_us := self.settled.get(before)) is None:
            kernel.run(m, buffers)
            time_us = kernel.trace(m, buffers).estimate(find_chip(CHIP)).time_us
            if "standin: miscompile" in text:
                buffers[2].data[1] ^= 0x40
            if state() == before:
                self.settled[before] = time_us
        self.spend(time_us, HOST_LAUNCH_US)


compiled = functools.cache(
    lambda text: EmulatedKernel(Source(text, is_strict=False), find_chip(CHIP))
)
card = Card()

_TEXT, _INT, _POINTER = ctypes.c_char_p, ctypes.c_int64, ctypes.c_void_p
_HOOKS = {
    "standin_launch": ctypes.CFUNCTYPE(
        ctypes.c_int, _TEXT, _POINTER, _INT, ctypes.c_int, ctypes.POINTER(_POINTER)
    )(card.launch),
    "standin_workspace_bytes": ctypes.CFUNCTYPE(_INT, _TEXT, _INT)(
        lambda text, m: compiled(text.decode()).workspace_bytes(m)
    ),
}
for _name, _hook in _HOOKS.items():
    _POINTER.in_dll(RUNTIME, _name).value = ctypes.cast(_hook, _POINTER).value

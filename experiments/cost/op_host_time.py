"""The host time of one `autotune.matmul` on NPU tensors, without the time of what it calls.

The op runs its whole path on the tests' stand-in card, down to the ctypes call. Once its kernels
are loaded, torch's allocator, torch_npu's functions, the library and the runtime are made to
return at once.
"""

import argparse
import ctypes
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

N, K = 64, 128  # host time does not depend on the sizes
IDLE_RUNTIME = "int launch(void) { return 0; } long workspace_bytes(void) { return 4096; }"


def prepare_kernels() -> None:
    import autotune
    from tests.ops.support import tuned

    tuned(autotune.Problem(m=16, n=N, k=K))
    scaled = {"out_dtype": "bf16", "scale": "channel", "token_scale": True}
    tuned(autotune.Problem(m=16, n=N, k=K, dtype="int8", layout_b="nz", **scaled))
    assert len(autotune.prepare()) == 2


def silence_the_runtime(scratch: Path) -> None:
    from torch_npu._card import RUNTIME

    library = scratch / "idle.so"
    command = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", library]
    subprocess.run(command, input=IDLE_RUNTIME, text=True, check=True)
    for name in ("launch", "workspace_bytes"):
        address = ctypes.cast(getattr(ctypes.CDLL(library), name), ctypes.c_void_p)
        ctypes.c_void_p.in_dll(RUNTIME, f"standin_{name}").value = address.value


def idle_calls() -> dict[str, Callable[[], object]]:
    import torch
    import torch_npu

    import autotune

    # They hold no data, but unlike the stand-in's they are no subclass, just as on a card.
    hollow = torch._C._acc.create_empty_tensor
    x, untuned, weight, result = (
        hollow(s, torch.half) for s in [(16, K), (99, K), (K, N), (99, N)]
    )
    x8, weight8 = hollow((16, K), torch.int8), hollow((K, N), torch.int8)
    scale, tokens = hollow((N,), torch.float32), hollow((16,), torch.float32)
    torch_npu.get_npu_format = lambda tensor: 29 if tensor is weight8 else 2
    torch_npu._C._tensor_construct_from_storage = lambda storage: weight8
    torch_npu._C._npu_getDevice = torch_npu._C._npu_getCurrentRawStream = int
    torch.empty = lambda size, dtype, device: result
    torch.matmul = lambda a, b: result
    return {
        "matmul, fp16": lambda: autotune.matmul(x, weight),
        "matmul, left to the library": lambda: autotune.matmul(untuned, weight),
        "quant_matmul, NZ and two scales": lambda: autotune.quant_matmul(
            x8, weight8, scale, pertoken_scale=tokens, output_dtype=torch.bfloat16
        ),
        "torch.ops.autotune.matmul, fp16": lambda: torch.ops.autotune.matmul.default(x, weight),
    }


def measure(scratch: Path, clock: Callable[[], float], rounds: int = 401, calls: int = 200) -> None:
    import torch
    import torch_npu  # noqa: F401

    prepare_kernels()
    silence_the_runtime(scratch)
    print(f"us a call, median and best of {rounds} rounds:")
    with torch.inference_mode():
        for name, call in idle_calls().items():
            times = []
            for _ in range(rounds):
                start = clock()
                for _ in range(calls):
                    call()
                times.append((clock() - start) / calls * 1e6)
            print(f"  {name:34}{statistics.median(times):7.1f}{min(times):7.1f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cpu-time", action="store_true", help="for a machine that is busy")
    parser.add_argument("--inside", type=Path, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.inside:
        return measure(args.inside, time.thread_time if args.cpu_time else time.perf_counter)
    from autotune.emulator.build import build_library
    from tests import standin

    with tempfile.TemporaryDirectory() as scratch:
        # The loader reads CANN's library path only when a process starts.
        environment = os.environ | standin.install(Path(scratch, "cann"))
        Path(scratch, "build").mkdir()
        Path(scratch, "build", build_library().name).symlink_to(build_library())
        environment |= {"AUTOTUNE_HOME": scratch, "AUTOTUNE_BUILD_DIR": f"{scratch}/build"}
        subprocess.run(
            [sys.executable, "-m", __spec__.name, *sys.argv[1:], "--inside", scratch],
            env=environment,
            check=True,
        )


if __name__ == "__main__":
    main()

"""Times every config of a plain Triton GEMM on a CUDA GPU, at shapes that only judge the sampler.

    python -m experiments.sampler.measure_landscapes FOLDER [bf16] [int8]

Each result is checked for equality, and then timed five times after an L2 flush; the median counts.
An empty time is a config that the compiler refused. Of the int8 grid, only those that fit are kept.
"""

import csv
import gzip
import itertools
import multiprocessing
import statistics
import sys
from pathlib import Path

import torch
import triton
import triton.language as tl

KNOBS = ("block_m", "block_n", "block_k", "stages", "warps", "group_m", "split_k")
TILES = (32, 64, 128, 256)
SPACES = {
    "bf16": (TILES, TILES, TILES[:3], (3, 4, 5), (4, 8), (1, 8), (1,)),
    "int8": ((16, *TILES), TILES, TILES, range(1, 6), (4, 8), (1, 4, 16), (1, 2, 4, 8)),
}
SHAPES = {
    "bf16": [
        *((8, 5120, 8192), (192, 6144, 4096), (768, 4096, 11008), (4096, 7168, 5120)),
        *((48, 3072, 7168), (512, 14336, 4096), (2048, 4096, 2048), (8192, 6144, 4096)),
        *((32, 28672, 4096), (128, 2048, 8192), (1024, 5120, 13824), (3072, 3072, 3072)),
    ],
    "int8": [
        *((8, 4096, 7168), (48, 14336, 4096), (256, 2048, 8192)),
        *((768, 5120, 2048), (1024, 8192, 3072), (3072, 6144, 4096)),
    ],
}
SHARED_BYTES = 227 * 1024


@triton.jit(do_not_specialize=["m", "group_m"])
def kernel(
    a, b, c, m, n, k, group_m,
    block_m: tl.constexpr, block_n: tl.constexpr, block_k: tl.constexpr, splits: tl.constexpr,
):  # fmt: skip
    per_band = group_m * tl.cdiv(n, block_n)
    band, place = tl.program_id(0) // per_band, tl.program_id(0) % per_band
    height = tl.minimum(tl.cdiv(m, block_m) - band * group_m, group_m)
    rows = (band * group_m + place % height) * block_m + tl.arange(0, block_m)
    cols = place // height * block_n + tl.arange(0, block_n)
    depth, step = tl.program_id(1) * block_k + tl.arange(0, block_k), tl.num_programs(1) * block_k
    a += (rows % m)[:, None] * k + depth[None, :]
    b += cols[None, :] * k + depth[:, None]
    total = tl.zeros((block_m, block_n), tl.int32 if c.dtype.element_ty.is_int() else tl.float32)
    for _ in range(tl.program_id(1) * block_k, k, step):
        total = tl.dot(tl.load(a), tl.load(b), total, out_dtype=total.dtype)
        a += step
        b += step
    c += rows[:, None] * n + cols[None, :]
    if splits:
        tl.atomic_add(c, total, mask=rows[:, None] < m, sem="relaxed")
    else:
        tl.store(c, total.to(c.dtype.element_ty), mask=rows[:, None] < m)


def operands(dtype, m, n, k):
    kinds = (torch.int8, torch.int32) if dtype == "int8" else (torch.bfloat16,) * 2
    a, b = (torch.randint(-2, 3, (rows, k), device="cuda").to(kinds[0]) for rows in (m, n))
    return a, b, torch.empty(m, n, dtype=kinds[1], device="cuda")


def launch(a, b, c, config):
    *tile, stages, warps, group_m, split_k = config
    (m, k), n = a.shape, len(b)
    grid = triton.cdiv(m, tile[0]) * triton.cdiv(n, tile[1]), split_k
    if split_k > 1:
        c.zero_()
    kernel[grid](a, b, c, m, n, k, group_m, *tile, split_k > 1, num_stages=stages, num_warps=warps)


def compiles(job):
    dtype, config = job
    try:
        launch(*operands(dtype, 16, 256, 256), config)
    except triton.TritonError:
        return False
    return True


def binary(config):
    return (*config[:5], 1, min(config[6], 2))


def times(dtype, shape, configs, fitting):
    a, b, c = operands(dtype, *shape)
    right, filler = (a.double() @ b.double().t()).to(c.dtype), torch.ones(2**25, device="cuda")
    for config in configs:
        if binary(config) not in fitting:
            yield [*shape, *config, ""]
            continue
        launch(a, b, c.fill_(-1), config)
        assert torch.equal(c, right), config
        spans = [[torch.cuda.Event(enable_timing=True) for _ in range(2)] for _ in range(5)]
        for start, end in spans:
            filler.sum(), filler.sum()  # twice, which also keeps the host ahead
            start.record()
            launch(a, b, c, config)
            end.record()
        torch.cuda.synchronize()
        us = statistics.median(start.elapsed_time(end) for start, end in spans) * 1e3
        yield [*shape, *config, round(us, 1)]


def main():
    for dtype in sys.argv[2:] or SPACES:
        configs = list(itertools.product(*SPACES[dtype]))
        if dtype == "int8":
            fit = (x for x in configs if (x[0] + x[1]) * x[2] * x[3] <= SHARED_BYTES)
            configs = [x for x in fit if x[0] * x[1] <= 128 * 256]
        binaries = list(dict.fromkeys(map(binary, configs)))
        with multiprocessing.get_context("spawn").Pool() as compilers:
            passed = compilers.map(compiles, [(dtype, each) for each in binaries], chunksize=1)
        fitting = set(itertools.compress(binaries, passed))
        with gzip.open(Path(sys.argv[1], f"h200_{dtype}_left_out.csv.gz"), "wt") as file:
            (table := csv.writer(file)).writerow(["m", "n", "k", *KNOBS, "time_us"])
            for shape in SHAPES[dtype]:
                table.writerows(times(dtype, shape, configs, fitting))
                print(dtype, shape, flush=True)


if __name__ == "__main__":
    main()

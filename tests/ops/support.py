"""Tensors whose products are exact, and winners with real source."""

import functools

import torch

import autotune
from autotune import Schedule
from autotune.cache import Result, store

CANN = "8.5.0"  # the stand-in's
generate = functools.cache(autotune.generate)


def integers(*shape, dtype=torch.float16):
    limit = 128 if dtype == torch.int8 else 4
    generator = torch.Generator().manual_seed(sum(shape) + len(shape))
    return torch.randint(-limit, limit, shape, generator=generator).to(dtype)


def int8(*shape):
    return integers(*shape, dtype=torch.int8)


def product(a, b):
    return a.cpu().double() @ b.cpu().double()


def tiles(block_m=32, **knobs):
    return Schedule(block_m=block_m, block_n=32, block_k=32, l1_k=32, **knobs)


def tuned(problem, schedule=None, edit=str, keep=store, **fields):
    """Stores a winner that the stand-in's card measured faster than its library."""
    schedule = schedule or tiles()
    values = {"toolchain": CANN, "origin": "measured", "time_us": 10.0, "library_us": 20.0}
    winner = Result(
        problem=problem,
        chip="Ascend910B3",
        config=schedule.to_dict(),
        source=edit(generate(problem, schedule)),
        **values | fields,
    )
    keep(winner)
    return winner

"""Small random problems of every kind, for the experiments and the tests."""

import random
from typing import Any

from autotune import Problem


def random_problem(rng: random.Random) -> Problem:
    while True:
        try:
            return Problem(**_shape(rng), **_types(rng), **_extras(rng))
        except ValueError:  # a combination that the chip cannot do
            continue


def _extent(rng: random.Random, most: int) -> int:
    """Every order of magnitude is as likely, and so is a size on or beside a fractal's edge."""
    size = int(most ** rng.random())
    return rng.choice([size, rng.randint(1, most), max(size // 16, 1) * 16 + rng.randint(-1, 1)])


def random_served_problem(rng: random.Random) -> Problem:
    """With SwiGLU, quantised weights, a load, interleaved matrices or batch invariance."""
    while True:
        fields = _shape(rng) | _types(rng) | _extras(rng)
        features = rng.sample(_SERVED, rng.randint(1, 3))
        for _ in range(100):  # so that features with many limits are as likely as the others
            try:
                for feature in sorted(features, key=_SERVED.index):
                    fields |= feature(rng, fields)
                return Problem(**fields)
            except ValueError:
                fields = _shape(rng) | _types(rng) | _extras(rng)


def _quantised_weights(rng: random.Random, fields: dict[str, Any]) -> dict[str, Any]:
    dtype = rng.choice(["int8", "int8", "int8", "int8", "int8", "int8", "fp16", "bf16"])
    is_float = dtype != "int8"
    weights = {
        "dtype": dtype,
        "weight_dtype": rng.choice(["int8", "int8", "int4"]) if is_float else "int4",
        "out_dtype": rng.choice([dtype, dtype, "fp32"] if is_float else ["fp16", "bf16", "int8"]),
        "scale": rng.choice(["channel"] * 4 + ["tensor"] * is_float),
        "scale_dtype": dtype if is_float else rng.choice(["uint64", "uint64", "fp32", "bf16"]),
        "scale_k": rng.choice([None, None, None, 64, 128, 96 if is_float else 192]),
        "weight_offset": is_float and rng.random() < 0.6,
        "token_scale": not is_float and rng.random() < 0.7,
        "bias": rng.choice([None, None, dtype, "fp32"]) if is_float else None,
    }
    if weights["weight_dtype"] == "int4":
        weights |= {"n": -(-fields["n"] // 8) * 8, "ldb": rng.choice([None, None, 512])}
    return weights | ({} if is_float else {"k": fields["k"] + fields["k"] % 2})


def _swiglu(rng: random.Random, fields: dict[str, Any]) -> dict[str, Any]:
    step = 128 if fields["layout_b"] == "nz" else 2
    n = -(-fields["n"] * rng.choice([1, 1, 2, 5]) // step) * step
    gated = {"n": n, "swiglu": True, "swiglu_limit": rng.choice([0, 0, 7, 1.5])}
    return gated | ({"token_quant": True, "out_dtype": "int8"} if rng.random() < 0.5 else {})


def _experts(rng: random.Random, fields: dict[str, Any]) -> dict[str, Any]:
    groups, live = rng.randint(1, 9), rng.randint(1, fields["m"])
    return {
        "groups": groups,
        "group_list": rng.choice(["ends", "counts", "counts"]),
        "weight_list": rng.random() < 0.5,
        "live_rows": rng.choice([None, live]),
        "active_groups": rng.choice([None, rng.randint(1, min(groups, live))]),
        "imbalance": rng.choice([1, 2.5]),
    }


def _interleaved(rng: random.Random, fields: dict[str, Any]) -> dict[str, Any]:
    found: dict[str, Any] = {"batch": rng.randint(2, 5), "lda": None, "ldc": None}
    for name, row in rng.sample([("a", fields["k"]), ("c", fields["n"])], rng.randint(1, 2)):
        found[f"interleave_{name}"] = stride = row + rng.choice([0, 0, 3, 64])
        found[f"ld{name}"] = found["batch"] * stride + rng.choice([0, 0, 5])
    return found


def _invariant(rng: random.Random, fields: dict[str, Any]) -> dict[str, Any]:
    return {"batch_invariant": True}


_SERVED = [_quantised_weights, _swiglu, _experts, _interleaved, _invariant]


def _shape(rng: random.Random) -> dict[str, Any]:
    m, n, k = _extent(rng, 400), _extent(rng, 400), _extent(rng, 1200)
    shape: dict[str, Any] = {
        "m": m,
        "n": n,
        "k": k,
        "layout_a": rng.choice(["row", "row", "col"]),
        "layout_b": rng.choice(["row", "col", "row", "col", "nz", "nz_col"]),
        "layout_c": rng.choice(["row"] * 4 + ["col", "nz"]),
    }
    for name, rows, cols in (("a", m, k), ("b", k, n), ("c", m, n)):
        if rng.random() < 0.15:
            row = rows if shape[f"layout_{name}"] == "col" else cols
            shape[f"ld{name}"] = row + rng.choice([1, 7, 64, 300])
    return shape


def _types(rng: random.Random) -> dict[str, Any]:
    if rng.random() < 0.3:
        return {
            "dtype": "int8",
            "out_dtype": rng.choice(["fp16", "fp16", "bf16", "int8"]),
            "scale": rng.choice(["tensor", "channel"]),
            "scale_dtype": rng.choice(["fp32", "bf16", "uint64", "uint64"]),
            "token_scale": rng.random() < 0.3,
            "bias": rng.choice([None, None, None, "int32", "int32", "fp32", "fp16", "bf16"]),
        }
    dtype = rng.choice(["int8", "fp16", "bf16", "fp32"])
    wide = "int32" if dtype == "int8" else "fp32"
    narrow = wide if dtype == "int8" else dtype
    bias = rng.choice([None] * 4 + [wide, narrow])
    return {"dtype": dtype, "out_dtype": rng.choice([wide, narrow]), "bias": bias}


def _extras(rng: random.Random) -> dict[str, Any]:
    extras = {
        "batch": rng.randint(2, 4),
        "groups": rng.randint(1, 6),
        "relu": True,
        "accumulate": rng.choice(["add", "max", "min"]),
        "triangle": rng.choice(["upper", "lower"]),
    }
    return {name: value for name, value in extras.items() if rng.random() < 0.15}

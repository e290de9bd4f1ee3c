"""Feeds the readers of configs, tables, profiles and constraints with mangled files.

    python -m experiments.faults.fuzz_readers [--seconds 600] [--seed 0]

A file must be read or refused with a message, within seconds. The exit status is 1 if one is not.
"""

import argparse
import random
import re
import signal
import tempfile
import time
import traceback
import warnings
from collections import Counter
from pathlib import Path

from autotune.config import load
from autotune.config.reader import KEYS, PROBLEM_KEYS
from autotune.errors import UserError
from autotune.space.constraints import Constraints
from autotune.space.knobs import some_configs
from autotune.space.problem import FIELDS
from autotune.space.schedule import KNOBS
from experiments import ROOT
from tests.serving.test_profiles import CALLS, profile

LIMIT_S = 5
TABLE = 'name,M,N,K,dtype,count,note\nup,16,"4,096",1e3,int8,2,"a\nb"\n#1,1,2,3,bf16,,\nTotal,,,\n'
CONSTRAINED = """x-a: &a {n: 64, k: [32, 64], dtype: int8}
problems: [{<<: *a, m: 16, groups: 2, scale: channel}]
space: {block_m: [16, 32], split_k: [1, 2], rule_mask: [unit_flag|1]}
constraints: ["block_m * n // split_k <= 2 ** 12 or not m % 3", "(k << 1 & 7) / 2 != -1.5"]
"""
WORDS = [
    *KEYS,
    *PROBLEM_KEYS,
    *KNOBS,
    *(word for option in FIELDS.values() for word in getattr(option, "spellings", ())),
    *("0", "-1", "1", "3", "096", "65535", "1e999", "1e30", "nan", "inf", "0x", "1_", "4.5"),
    *("²", "٣", "null", "~", "**", "//", "%", "==", "and", "not"),
    *(
        "9" * 30,
        "9" * 4000,
        "(" * 90,
        "-" * 150,
        "&a",
        "*a",
        "<<",
        "!!int",
        "? ",
        "- ",
        ": ",
        "'a'",
    ),
    *"\"'[]{}(),;:|#\\\t\n\r\0 \ufeff\uff0c\uff1a\u2028\x85中😀",
]


def mangled(text: str, rng: random.Random) -> bytes:
    parts = re.findall(r"\w+|\W", text)
    for _ in range(rng.choice((1, 1, 2, 3, 8))):
        at, other = rng.randrange(len(parts)), rng.randrange(len(parts))
        word, some = rng.choice(WORDS), parts[other : other + rng.randrange(1, 30)]
        pair = f", {rng.choice(PROBLEM_KEYS)}: {word}"
        new = rng.choice([[word], [word], [parts[at], word], [""], some, [parts[at], pair]])
        parts[at : at + 1] = new
    data = "".join(parts).encode(rng.choice(["utf-8"] * 8 + ["utf-16", "gb18030"]))
    at = rng.randrange(len(data) + 1)
    return rng.choice([data] * 18 + [data[:at], data[:at] + rng.randbytes(2) + data[at:]])


def read(path: Path) -> None:
    config = load(path)
    for entry in config.problems[:3]:
        for knobs in some_configs(config.space, 8) if config.constraints else ():
            least = {name: knob.low for name, knob in KNOBS.items()}
            Constraints(config.constraints, entry.problem).allow(least | knobs)


def _hung(*_: object) -> None:
    raise RuntimeError(f"no answer in {LIMIT_S} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    signal.signal(signal.SIGALRM, _hung)
    rng, counts, faults = random.Random(options.seed), Counter[str](), set()
    with tempfile.TemporaryDirectory() as folder:
        seeds = [(path.name, path.read_text()[:1500]) for path in sorted(ROOT.glob("configs/*"))]
        seeds += [("job.yaml", CONSTRAINED)] * 4 + [("shapes.csv", TABLE)] * 3
        seeds += [("shapes.md", "| M | N | K |\n|-|-|-|\n| 1 | 2 | 3 |\n")]
        for calls in (list(CALLS)[start::4] for start in range(4)):
            file = profile(Path(folder, "profile.csv"), *((call, 2) for call in calls))
            seeds.append((file.name, file.read_text()))
        end = time.monotonic() + options.seconds
        while time.monotonic() < end:
            name, text = rng.choice(seeds)
            (path := Path(folder, name)).write_bytes(data := mangled(text, rng))
            signal.alarm(LIMIT_S)
            try:
                read(path)
                counts["read"] += 1
            except UserError:
                counts["refused"] += 1
            except Exception as error:
                counts["failed"] += 1
                place = traceback.extract_tb(error.__traceback__)[-1]
                if (fault := f"{place.filename}:{place.lineno} {type(error)}") not in faults:
                    faults.add(fault)
                    print(traceback.format_exc(-4)[-900:], f"{name}: {data!r:.600}", flush=True)
            signal.alarm(0)
    print(f"{counts.total():,} files: {dict(counts)}")
    raise SystemExit(bool(faults))


if __name__ == "__main__":
    main()

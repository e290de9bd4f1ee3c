"""How long the command takes to refuse a config past each limit, and to read the largest."""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from autotune.config import load
from autotune.config.document import MAX_FILE_BYTES
from autotune.config.reader import MAX_PROBLEMS


def listed(count: int) -> str:
    line = "- {{m: {}, n: 4096, k: 4096, dtype: int8, layout_b: nz, scale: channel, count: 7}}\n"
    return "problems:\n" + "".join(line.format(m) for m in range(1, count + 1))


def refused() -> dict[str, str]:
    sizes = list(range(1, 1001))
    bomb = "".join(f"x-{i}: &a{i} [*a{i - 1}, *a{i - 1}]\n" for i in range(1, 40))
    return {
        "file size.yaml": "#" * (50 * MAX_FILE_BYTES),
        "nesting.yaml": "problems: " + "[" * 10**6,
        "aliases.yaml": "x-0: &a0 1\n" + bomb,
        "values.yaml": "problems: [" + "1," * 10**6 + "]",
        "keys.yaml": "".join(f"k{i}: 1\n" for i in range(190_000)),
        "problems multiplied.yaml": f"problems: {{m: {sizes}, n: {sizes}, k: {sizes}}}",
        "problems listed.yaml": listed(MAX_PROBLEMS + 1),
        "problems.csv": "m,n,k\n" + "1,1,1\n" * 300_000,
        "operands, in the last.yaml": listed(MAX_PROBLEMS - 1) + "- {m: 1e6, n: 1e6, k: 1}",
    }


def command_seconds(*arguments: str, status: int) -> float:
    start = time.perf_counter()
    done = subprocess.run([sys.executable, "-m", "autotune", *arguments], capture_output=True)
    assert done.returncode == status, done.stderr
    return time.perf_counter() - start


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    print(f"{'autotune --help':40}{command_seconds('--help', status=0):6.2f} s")
    with tempfile.TemporaryDirectory() as folder:
        for name, text in refused().items():
            path = Path(folder, name)
            path.write_text(text)
            print(f"refusing {name:31}{command_seconds('search', str(path), status=2):6.2f} s")
        path = Path(folder, "largest.yaml")
        path.write_text(listed(MAX_PROBLEMS))
        start = time.perf_counter()
        label = f"reading {len(load(path).problems):,} problems"
        print(f"{label:40}{time.perf_counter() - start:6.2f} s")


if __name__ == "__main__":
    main()

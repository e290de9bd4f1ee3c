"""The scripts behind docs/benchmarks.md. Run each from the checkout, with `python -m`."""

from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
DATA = ROOT / "experiments" / "data"

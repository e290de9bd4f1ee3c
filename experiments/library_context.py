"""Our estimates beside published timings of the vendor's library on a 910B2, with a cold L2.

An estimate against a measurement is context, not a win. Ours is the best of the analytic ranking's
first four schedules.
"""

import csv
from collections import defaultdict
from pathlib import Path
from statistics import geometric_mean

from autotune import Problem, estimate
from autotune.model.constants import Constants
from autotune.model.ranking import shortlist
from autotune.space.knobs import Space

CHIP = "Ascend910B2"
TABLE = Path(__file__).with_name("data") / "library_timings.csv"


def main() -> None:
    ratios = defaultdict(list)
    print("published us  estimated us")
    for row in csv.DictReader(TABLE.read_text().splitlines()):
        published, source = float(row.pop("time_us")), row.pop("source")
        problem = Problem(**{name: value for name, value in row.items() if value})
        schedules = shortlist(Space(problem, CHIP), 4, Constants())
        ours = min(estimate(problem, schedule, CHIP).time_us for schedule in schedules)
        ratios[source].append(ours / published)
        print(f"{published:12.1f}  {ours:12.1f}  {problem}", flush=True)
    for source, each in ratios.items():
        print(
            f"{source}: estimated / published is {geometric_mean(each):.2f} "
            f"over {len(each)} rows, from {min(each):.2f} to {max(each):.2f}"
        )


if __name__ == "__main__":
    main()

"""The whole examination, told as it goes and kept as one report."""

import os
import re
import statistics
from collections.abc import Callable, Iterator
from dataclasses import asdict
from typing import Any

from autotune.doctor.findings import Finding, examine
from autotune.errors import UserError

REPORT_VERSION = 1
# Only these go into a file that is meant to be shared.
_REPORTED_VARIABLES = re.compile(r"ASCEND_\w+|ACL_\w+|TASK_QUEUE_ENABLE|CXX")


def visit(has_card: bool, device: int, say: Callable[[str], None]) -> dict[str, Any]:
    findings: list[Finding] = []
    rows: list[dict[str, Any]] = []

    def note(finding: Finding) -> None:
        findings.append(finding)
        say(f"{finding.state:<7}{finding.topic:<13}{finding.detail}")

    for finding in examine(has_card):
        note(finding)
    if not has_card:
        note(Finding("card", "absent", "none found; searches will give estimates"))
    elif any(finding.state == "fix" for finding in findings):
        note(Finding("card", "fix", "found, but not tried until the above is fixed"))
    else:
        for finding in _try_card(device, rows, say):
            note(finding)
    return {
        "version": REPORT_VERSION,
        "ok": all(finding.state != "fix" for finding in findings),
        "card": has_card,
        "findings": [asdict(finding) for finding in findings],
        "environment": {k: v for k, v in os.environ.items() if _REPORTED_VARIABLES.fullmatch(k)},
        "conformance": rows,
    }


def _try_card(
    device: int, rows: list[dict[str, Any]], say: Callable[[str], None]
) -> Iterator[Finding]:
    from autotune.doctor import conformance  # needs the packages that were checked above
    from autotune.runner.pool import Pool

    try:
        pool = Pool.open("npu", devices=[device])
    except UserError as error:
        yield Finding("card", "fix", str(error))
        return
    with pool:
        yield Finding("card", "ok", f"{pool.target.chip} passes a known-good kernel")
        for row in conformance.run(pool, list(conformance.suite())):
            rows.append(row.to_dict())
            say(_line(rows[-1]))
    yield _summary(rows)


def _line(row: dict[str, Any]) -> str:
    if row["status"] != "ok":
        return f"  {row['name']:<22}{row['status']}: {row['reason']}"
    return (
        f"  {row['name']:<22}right{row['measured_us']:9.1f} µs measured"
        f"{row['estimated_us']:9.1f} µs estimated"
    )


def _summary(rows: list[dict[str, Any]]) -> Finding:
    if failed := [row["name"] for row in rows if row["status"] != "ok"]:
        return Finding(
            "conformance",
            "fix",
            f"{len(failed)} of {len(rows)} kernels failed ({', '.join(failed)}). "
            "Please report this, with the file.",
        )
    ratio = statistics.median(row["measured_us"] / row["estimated_us"] for row in rows)
    detail = f"all {len(rows)} kernels are right; the median measured / estimated is {ratio:.2f}"
    return Finding("conformance", "ok", detail)

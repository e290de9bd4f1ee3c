"""The facts behind one estimate."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from autotune import evidence
from autotune.emulator.constants import active_constants
from autotune.emulator.timing import TIMELINE_LIMIT
from autotune.estimates.bounds import find_bound
from autotune.estimates.timeline import write_timeline
from autotune.estimates.tracing import trace_schedule
from autotune.space import Chip, Problem, Schedule
from autotune.space.legality import buffer_use
from autotune.space.roofline import roofline_us


def explain_schedule(
    problem: Problem, schedule: Schedule, chip: Chip, l2: str, timeline: Path
) -> dict[str, Any]:
    """Writes the timeline, and returns what `autotune explain --json` prints."""
    constants = active_constants()
    trace = trace_schedule(problem, schedule, chip)
    estimate = trace.estimate(chip, l2 == "cold", constants, timeline=True)
    write_timeline(estimate, timeline)
    notes = evidence.notes(problem, schedule, chip)
    if len(estimate.timeline) == TIMELINE_LIMIT:
        notes += (f"the timeline stops after {TIMELINE_LIMIT:,} instructions",)
    bound = find_bound(estimate, chip, constants)
    buffers = buffer_use(problem, schedule, chip)
    return {
        "problem": problem.to_dict(),
        "schedule": schedule.to_dict(),
        "chip": chip.name,
        "l2": l2,
        "origin": "estimated",
        **asdict(replace(estimate, notes=notes, timeline=())),
        "roofline_us": roofline_us(problem, chip),
        "buffers": {name: {"used": used, "size": size} for name, (used, size) in buffers.items()},
        "bound": bound.name,
        "reason": bound.reason,
        "timeline": str(timeline),
    }

"""Fills the templates. They escape every value, and the page's policy lets it load nothing."""

import hashlib
from base64 import b64encode
from collections import defaultdict
from datetime import datetime
from pathlib import Path
from statistics import geometric_mean

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from autotune.errors import Failure, UserError
from autotune.home import digest
from autotune.report import charts, importance
from autotune.report.tuned import Tuned, spell
from autotune.tuning.record import Trial
from autotune.tuning.totals import step_totals
from autotune.version import VERSION

MOST_TIMELINES = 12  # each compiles and replays a kernel
FASTEST_LISTED = 5
MAX_REASON_CHARS = 1500

_TEMPLATES = Path(__file__).with_name("templates")


class Section:
    """One problem's part of the page."""

    def __init__(self, tuned: Tuned, timeline: charts.Timeline | str | None) -> None:
        """Text for a timeline says why there is none."""
        self.tuned, self.timeline = tuned, timeline
        self.anchor = f"p{digest([tuned.study.id, *tuned.configs])[:12]}"
        # The baseline differs from the trials in many knobs at once, so it would tell on none.
        trials = [each for each in tuned.passed if not each.is_baseline]
        configs, times = [t.config for t in trials], [t.time_us for t in trials]
        self.knobs = importance.rank_knobs(configs, times, tuned.study.kind.bit_names())
        self.heat_map = charts.heat_map(tuned, [each.knob for each in self.knobs])
        self.curve = charts.Curve(tuned) if trials else None

        baseline = [each for each in tuned.passed if each.is_baseline]
        chosen = [*filter(None, [tuned.winner]), *tuned.passed[:FASTEST_LISTED], *baseline]
        self.listed = list({each.id: each for each in chosen}.values())
        self.failures: dict[tuple[str, str], list[Trial]] = defaultdict(list)
        for each in tuned.failed:
            self.failures[each.outcome.status, each.outcome.reason].append(each)


class Chapter:
    """The problems of one config whose times may be compared."""

    def __init__(self, name: str, sections: list[Section]) -> None:
        self.name, self.sections = name, sections
        entries = max((section.tuned.configs[name] for section in sections), key=len)
        self.entries = {entry.problem: entry for entry in entries}
        self.problems = len(self.entries.keys() | {each.tuned.study.problem for each in sections})
        self.steps = step_totals(entries, (section.tuned.result for section in sections))
        self.last_trial = max((t.started for s in sections for t in s.tuned.variants), default=0)
        ratios = defaultdict(list)  # of the winners, to each baseline
        for section in sections:
            for name, ratio in section.tuned.result.ratios.items():
                ratios[name].append(ratio)
        self.means = {name: geometric_mean(found) for name, found in ratios.items()}


def render_page(everything: list[Tuned]) -> str:
    script = (_TEMPLATES / "page.js").read_text(encoding="utf-8")
    searches = _searches(everything)
    return _PAGES.get_template("page.html").render(
        searches=searches,
        sections=dict.fromkeys(section for search in searches for section in search.sections),
        script=script,
        script_hash=b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        written=datetime.now().astimezone(),
        version=VERSION,
    )


def _searches(everything: list[Tuned]) -> list[Chapter]:
    """Latest first."""
    generated = [tuned for tuned in everything if tuned.winner and tuned.study.kind.is_generated]
    most_to_gain = sorted(
        generated, key=lambda t: (t.result.roofline_us or 0) - (t.result.time_us or 0)
    )
    timelines = {tuned: _timeline(tuned) for tuned in most_to_gain[:MOST_TIMELINES]}
    sections = defaultdict(list)
    for tuned in everything:
        study = tuned.study
        section = Section(tuned, timelines.get(tuned))
        for name in tuned.configs:
            sections[name, study.target, study.kernel, study.generator].append(section)
    chapters = (Chapter(name, found) for (name, *_), found in sections.items())
    return sorted(chapters, key=lambda search: -search.last_trial)


def _timeline(tuned: Tuned) -> charts.Timeline | str:
    try:
        return charts.Timeline(tuned)
    except (UserError, Failure) as error:  # no host compiler, say; the rest needs none
        return str(error)


_PAGES = Environment(
    loader=FileSystemLoader(_TEMPLATES),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_PAGES.filters |= {
    "spell": spell,
    "us": lambda time_us: f"{time_us:,.{2 if time_us < 1000 else 0}f}",
    "percent": "{:.0%}".format,
    "times": "{:.2f}\N{MULTIPLICATION SIGN}".format,
    "tick": "{:,.10g}".format,
}
_PAGES.globals |= {
    "FEWEST_TRIALS": importance.FEWEST_TRIALS,
    "LANE_HEIGHT": charts.LANE_HEIGHT,
    "MAX_REASON_CHARS": MAX_REASON_CHARS,
    "MOST_TIMELINES": MOST_TIMELINES,
}

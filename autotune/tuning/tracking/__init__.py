"""Keeps MLflow in step with the trial record.

MLflow runs in a process of its own, so its slow import, its store's set-up and a dead server never
hold up a search, and its settings never reach the user's process.
"""

from autotune.tuning.tracking.tracker import Tracker, log_report

__all__ = ["Tracker", "log_report"]

"""The config file. docs/config.md describes it."""

from autotune.config.model import Config, SearchOptions, select
from autotune.config.reader import load
from autotune.space.listing import Entry

__all__ = ["Config", "Entry", "SearchOptions", "load", "select"]

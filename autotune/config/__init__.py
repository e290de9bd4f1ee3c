"""The config file. docs/config.md describes it."""

from autotune.config.model import Config, Entry, SearchOptions, select
from autotune.config.reader import load

__all__ = ["Config", "Entry", "SearchOptions", "load", "select"]

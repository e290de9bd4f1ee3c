"""The config file. docs/config.md describes it."""

from autotune.config.model import Config, Entry, KernelFile, SearchOptions
from autotune.config.problems import select
from autotune.config.reader import load

__all__ = ["Config", "Entry", "KernelFile", "SearchOptions", "load", "select"]

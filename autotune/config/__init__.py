"""The config file. docs/config.md describes it."""

from autotune.config.model import Config, Entry, KernelFile, SearchOptions

__all__ = ["Config", "Entry", "KernelFile", "SearchOptions"]

"""Stored winners. Reading them needs only the standard library. See docs/winners.md."""

from autotune.cache.files import CacheWarning, safe_source, store
from autotune.cache.lookup import winners_for
from autotune.cache.result import Result

__all__ = ["CacheWarning", "Result", "safe_source", "store", "winners_for"]

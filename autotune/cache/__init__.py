"""Stored winners. Reading them needs only the standard library. See docs/cache.md."""

from autotune.cache.files import CacheWarning, store, winners_for
from autotune.cache.result import Result
from autotune.cache.trust import safe_source

__all__ = ["CacheWarning", "Result", "safe_source", "store", "winners_for"]

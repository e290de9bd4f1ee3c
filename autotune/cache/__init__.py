"""Stored winners. Reading them needs only the standard library. See docs/cache.md."""

from autotune.cache.files import CacheWarning, store, winners_for
from autotune.cache.trust import safe_source
from autotune.cache.winner import Winner, kernel_key

__all__ = ["CacheWarning", "Winner", "kernel_key", "safe_source", "store", "winners_for"]

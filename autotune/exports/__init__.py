"""Winners for other compilers. Needs only the standard library. See docs/exports.md."""

from autotune.exports.decorator import tuned
from autotune.exports.targets import Export, export, export_keywords

__all__ = ["Export", "export", "export_keywords", "tuned"]

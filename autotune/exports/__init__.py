"""Winners for other compilers. Needs only the standard library. See docs/exports.md."""

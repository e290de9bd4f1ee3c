"""The timing model: its constants, and all that is worked out from them. See docs/estimates.md.

A look-up of an untuned shape needs `constants`, `cost` and `ranking`, so nothing is imported here.
"""

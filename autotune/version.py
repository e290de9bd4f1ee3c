"""Versions of the package and of the text it generates."""

VERSION = "0.2.0"

# Part of every winner's key. Raise it whenever a problem and schedule print different text.
GENERATOR = 4
# The generators whose kernels issue the very instructions that this one's do. A winner of theirs
# stays tuned in the home that trusts its text, and their measured trials still calibrate.
SAME_INSTRUCTIONS = (1, 2, 3, 4)

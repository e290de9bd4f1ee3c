"""Versions of the package and of the text it generates."""

VERSION = "0.1.0"

# Part of every winner's key. Raise it whenever a problem and schedule print different text.
GENERATOR = 1

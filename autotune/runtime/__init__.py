"""Compiles and launches Ascend C, on a card or in the emulator. Tuning and serving share it.

A serving image may hold nothing but torch, so nothing here imports more.
"""

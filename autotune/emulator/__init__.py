"""Runs Ascend C text on the host: its values, its checks and a trace for the timing model."""

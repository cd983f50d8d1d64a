"""Joules: the sensors, the measuring protocol, and the operation-count estimate."""

"""Heads, which correct a trunk's poses from its descriptors."""

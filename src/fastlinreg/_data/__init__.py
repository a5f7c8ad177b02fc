"""Checks and views of what callers pass: arrays, frames, keys and times."""

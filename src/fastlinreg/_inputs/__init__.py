"""Checks and views of what callers pass: arrays, frames, keys, times and options."""

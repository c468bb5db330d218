"""Judging measurements against a baseline."""

"""Batches stored as flat arrays, one file to each, and read back by row."""

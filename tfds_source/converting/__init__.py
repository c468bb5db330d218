"""Converts files of other kinds to a TFDS dataset."""

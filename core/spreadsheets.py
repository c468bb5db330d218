"""Keeps released names of `feedline.storage.spreadsheets` importable from this module."""

from feedline.storage.spreadsheets import decimal_mark, is_number, lines_of, number, spelled

__all__ = ["decimal_mark", "is_number", "lines_of", "number", "spelled"]

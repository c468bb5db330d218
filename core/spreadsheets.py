"""The names of `feedline.storage.spreadsheets` that were first released here."""

from feedline.storage.spreadsheets import decimal_mark, is_number, lines_of, number, spelled

__all__ = ["decimal_mark", "is_number", "lines_of", "number", "spelled"]

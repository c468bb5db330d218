"""Reads each kind of file as tables of named columns."""

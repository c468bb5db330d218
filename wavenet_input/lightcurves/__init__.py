"""Converts light curve files from archives and observers to records."""

"""Decodes a dataset's records into its features."""

"""From a dataset's records to its features."""

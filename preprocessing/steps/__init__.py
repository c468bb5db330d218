"""The built-in preprocessing steps, grouped by the kind of data that they work on."""

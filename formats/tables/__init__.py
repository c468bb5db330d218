"""Files of tables as a source."""

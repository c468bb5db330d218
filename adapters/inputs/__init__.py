"""What goes in: arrays, tables, streams and other libraries' datasets."""

"""The inputs of adapters: arrays, tables, streams and other libraries' datasets."""

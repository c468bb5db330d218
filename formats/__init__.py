"""Each kind of data that feedline reads: arrays, tables, image folders and other libraries' datasets."""

"""From files of other kinds to a dataset that TFDS opens."""

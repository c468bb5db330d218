"""From examples to a dataset that TFDS opens."""

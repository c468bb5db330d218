"""Reads single steps of the episodes of a TFDS dataset, for `Frames`."""

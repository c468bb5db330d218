"""TFRecord files: finding, streaming and writing them."""

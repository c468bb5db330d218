"""TFRecord files: finding, streaming, indexing and writing them."""

"""tf.Example records: schemas, parsing and encoding."""

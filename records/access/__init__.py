"""The tests of random access to TFRecord files, which `storage.indexed` provides."""

"""Keras's preprocessing layers and FeatureSpace, and the files that hold them."""

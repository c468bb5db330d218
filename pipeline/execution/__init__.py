"""Making batches, ahead of their use, and handing them out."""

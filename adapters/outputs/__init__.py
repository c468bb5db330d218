"""What comes out: batches in the types of each framework."""

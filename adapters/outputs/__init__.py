"""The outputs of adapters: batches in the types of each framework."""

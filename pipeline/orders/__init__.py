"""Which example stands where in the stream, and which of them a step takes."""

"""The data and the peers that the benchmarks share. It is not part of the wheel."""

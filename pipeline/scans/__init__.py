"""Scans: cached, restartable reads of a whole source, for work that must be done before training."""

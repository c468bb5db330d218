"""Makes batches ahead of time, on threads or in worker processes, and delivers them in order."""

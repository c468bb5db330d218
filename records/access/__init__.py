"""Random access to records: indexes, open shards, and reading from cold disks and from URLs."""

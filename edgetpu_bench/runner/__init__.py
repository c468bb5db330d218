"""Running models in worker processes, and explaining their failures."""

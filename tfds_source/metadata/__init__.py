"""A dataset's metadata: its folder, features and splits."""

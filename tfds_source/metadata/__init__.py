"""What a dataset says of itself: its folder, features and splits."""

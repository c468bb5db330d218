"""The one cached scan, which learns what cannot be known of a source without reading it."""

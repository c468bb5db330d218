"""From archives' and observers' files to records."""

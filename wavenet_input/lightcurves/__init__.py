"""From archives' FITS and CSV files to records."""

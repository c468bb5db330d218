"""The README's table and chart: each real job against its strongest peer."""

"""Each module here lists its rows in ROWS."""

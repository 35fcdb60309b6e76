"""The steps from a table to frames: its columns, its rows, and the merging of several."""

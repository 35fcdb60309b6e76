"""One network's messages in, events out. Nothing here does I/O or reads a clock."""

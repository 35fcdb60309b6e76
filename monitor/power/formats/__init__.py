"""Case files, read into a solved `Grid`."""

"""CaseTables files, read into a solved `Grid`."""

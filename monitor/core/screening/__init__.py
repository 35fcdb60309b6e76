"""Checks on readings that need no physics: silent sensors, stuck values and wrong units."""

"""Fitting the twin to a history."""

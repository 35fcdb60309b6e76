"""Explaining the first seconds of an episode, from the waveforms that the PMUs recorded."""

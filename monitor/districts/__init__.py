"""Bursts, rising losses and the water balance of district metered areas, from their flow meters alone."""

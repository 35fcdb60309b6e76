"""EPANET, and the network linearised at its solutions."""

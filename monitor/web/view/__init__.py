"""How networks and anomalies are shown, which is the same on the live page and in a report."""

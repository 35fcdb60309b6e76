"""What a detector gives out: events, the anomalies that they are about, and district figures."""

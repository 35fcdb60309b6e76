"""What is measured: sensors, their units, and frames of readings."""

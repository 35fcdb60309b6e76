"""What the model says that the sensors should read, and how far to trust it."""

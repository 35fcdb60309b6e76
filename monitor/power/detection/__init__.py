"""Following the stream: finding changes, having them diagnosed, and raising the events."""

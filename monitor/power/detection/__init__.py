"""Following the stream: finding changes, asking for their diagnosis, and telling of it."""

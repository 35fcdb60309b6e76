"""What the command line does with topics, outside a worker."""

"""Which event explains a change, and how surely."""

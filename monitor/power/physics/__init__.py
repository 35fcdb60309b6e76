"""What a grid does, and what its PMUs then measure."""

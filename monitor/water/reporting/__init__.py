"""What operators and engineers are told."""

"""What a layout of PMUs can see, and where to add more."""

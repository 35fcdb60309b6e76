"""The joint estimate of all faults over a window of the twin's residuals."""

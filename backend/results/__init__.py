"""Converting regions to and from Label Studio's results."""

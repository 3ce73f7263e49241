"""The workspace status, the label audit and reader statistics."""

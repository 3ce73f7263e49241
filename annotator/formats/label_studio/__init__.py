"""Label Studio's JSON export format."""

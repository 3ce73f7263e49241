"""Reading and storing CT volumes."""

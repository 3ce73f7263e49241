"""The database: its tables, its migrations on opening, and every query."""

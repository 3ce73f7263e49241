"""The lesion report: two tables, and a printable page for each study."""

"""Patient risk models: training from clinical tables, prediction and reports."""

"""The curator's dashboard: rounds, models, readers, audit findings and a frame browser."""

"""Training and scoring the one-click model."""

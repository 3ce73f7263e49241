"""The recipe of the shipped angiography models."""

"""Scoring models on labelled frames and volumes."""

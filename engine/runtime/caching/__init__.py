"""Joins the expert cache to a loaded model."""

"""The taskberth command."""

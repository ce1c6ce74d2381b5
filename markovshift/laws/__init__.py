"""Probability laws: draws, ball masses and integration."""

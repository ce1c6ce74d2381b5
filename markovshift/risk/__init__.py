"""The (source, target) model: risk, bounds, exponents and rates."""

"""The (source, target) model: similarity, risk, bounds, exponents and rates."""

"""The search over lags, transition-matrix algebra, and estimation from trajectories."""

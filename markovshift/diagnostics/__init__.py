"""The gap from trajectories, and what can be wrong with a run."""

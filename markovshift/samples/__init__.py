"""ρ, α and coverage from two samples."""

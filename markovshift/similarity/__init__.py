"""The similarity ρ of two laws."""

"""The algebra of transition matrices: structure, elimination, spectrum and powers."""

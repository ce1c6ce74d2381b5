"""The generators, their TOML form and the catalogue."""

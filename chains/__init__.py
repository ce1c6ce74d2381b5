"""The catalogue: one TOML file per named chain."""

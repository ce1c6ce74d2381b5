"""One TOML file per built-in experiment."""

"""Reading and validating a controller's TOML file."""

"""The configuration: the settings in `turnlog.toml`, their loader, and the data folder."""

"""mcptop's TOML and the clients' formats, read into one ServerSpec."""

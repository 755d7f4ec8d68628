"""Names the languages that config files are written in."""

from enum import StrEnum


class Syntax(StrEnum):
    JSON = "JSON"
    TOML = "TOML"
    YAML = "YAML"

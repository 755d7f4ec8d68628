"""What the command line tells every section."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Options:
    quick: bool
    peers: bool

    def pick(self, full, quick):
        return quick if self.quick else full

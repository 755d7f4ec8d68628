"""The soak: clients call while everything is killed at random, and the guarantees are checked."""

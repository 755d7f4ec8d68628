"""Many clients on one server process, each seeing only its own traffic. No I/O."""

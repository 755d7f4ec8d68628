"""JSON-RPC messages as lines of bytes: framing, lenient parsing and ids. No I/O."""

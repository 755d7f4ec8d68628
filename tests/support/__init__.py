"""What the tests share: a sandbox that proves nothing is left, fixture servers, a raw client."""

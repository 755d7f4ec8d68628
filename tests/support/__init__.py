"""What the tests share: a sandbox that proves nothing is left, fixture servers, a raw client."""

from tests.support.signals import check_every_signal

check_every_signal()

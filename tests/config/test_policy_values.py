"""Every policy key applies at every value, whatever it was before."""

import inspect

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from mcptop.config import setting
from mcptop.config.loader import load
from mcptop.config.model import ConfigError
from mcptop.config.policy_keys import POLICY_KEYS
from mcptop.lifecycle import policy
from mcptop.lifecycle.policy import Policy

# A number that the source itself uses is the likeliest to be mistaken for "not set".
NUMBERS = [
    f"{value:g}"
    for value in (0, 1, *vars(policy).values(), *Policy.__struct_defaults__)
    if type(value) in (int, float)
]
WORDS = ["auto", "off", "true", "false", "project", "machine", "2m", "64MiB", "[]", '["*.py"]']


def is_accepted(key, typed):
    try:
        setting.read_value(key, typed)
    except ConfigError:
        return False
    return True


def behaviour(policy):
    """Returns all that a policy tells its users: its fields and what is derived from them."""
    derived = inspect.getmembers(Policy, lambda member: isinstance(member, property))
    names = (*Policy.__struct_fields__, *dict(derived))
    return {name: getattr(policy, name) for name in names}


@pytest.mark.parametrize("key", POLICY_KEYS)
def test_every_key_applies_at_every_value(key, tmp_path):
    file = tmp_path / "config.toml"
    known = [typed for typed in (*NUMBERS, *WORDS) if is_accepted(key, typed)]
    numbers = st.integers(1, 10**10).map(str) | st.floats(0.001, 10**5).map(repr)

    def config_with(typed):
        value = setting.read_value(key, typed)
        file.write_text(f"[policy.s]\n{key} = {setting.as_toml(value)}\n")
        config = load(str(file))
        assert getattr(config.wrapped_policy("s"), key) == POLICY_KEYS[key](value)
        return config

    file.write_text("[policy.s]\n")
    earlier = [load(str(file)), *map(config_with, known)]

    def check(config):
        new = config.wrapped_policy("s")
        for other in earlier:
            old = other.wrapped_policy("s")
            # A reload skips a config that is equal, and a server skips a policy that is equal.
            # `keys` is only the text that is stored for the next supervisor.
            is_same = replace(config, keys=other.keys) == other
            assert is_same == (new == old) == (behaviour(new) == behaviour(old))

    for config in earlier:
        check(config)

    @given(numbers)
    def check_any_number(typed):
        if is_accepted(key, typed):
            check(config_with(typed))

    check_any_number()


def test_no_duration_is_taken_for_an_unset_start_timeout(read):
    assert read("").defaults == read('[defaults]\nstart_timeout = "auto"').defaults
    written = read("[defaults]\nstart_timeout = 120").defaults
    assert written != Policy() and written.start_limit == Policy().start_limit == 120

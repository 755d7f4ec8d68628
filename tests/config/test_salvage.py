"""What is valid in a file with an error still applies, over the keys of the last good file."""

import msgspec
import pytest

from mcptop.config.loader import load
from mcptop.config.model import Keys
from mcptop.config.salvage import salvage

OFF = "[policy.off]\nenabled = false\n"


@pytest.fixture
def salvaged(tmp_path):
    def read(text, last_good=None):
        file, keys = tmp_path / "config.toml", None
        if last_good is not None:
            file.write_text(last_good)
            keys = msgspec.json.decode(msgspec.json.encode(load(str(file)).keys), type=Keys)
        file.write_text(text)
        return salvage(str(file), keys)

    return read


@pytest.mark.parametrize(
    "mistake",
    [
        "statless = true",
        "stateless = ture",
        'stateless = "yes"',
        "[polcy.notes]\nlazy = true",
        "[policy.notes\nlazy = true",
        "policy.notes]\nlazy = true",
        "[policy.off]\nlazy = true",
        "[[servers]]\nname = 3",
    ],
)
def test_one_mistake_costs_no_key_before_or_after_it(salvaged, mistake):
    config, note = salvaged(f"{OFF}{mistake}\n[policy.up]\nlazy = false\n")
    off = config.wrapped_policy("off")
    assert (off.enabled, off.lazy, off.stateless) == (False, None, False)
    assert config.wrapped_policy("up").lazy is False
    assert "each line with an error" in note


@pytest.mark.parametrize(
    "text", ["[policy.off]\nenabld = false", "[polcy.off]\nenabled = false", '"""', "{"]
)
def test_a_key_that_the_mistake_hides_keeps_its_last_good_value(salvaged, text):
    good = f'{OFF}cooldown = 1.5\n[supervisor]\nhistory = "off"'
    config, note = salvaged(text, good)
    off = config.wrapped_policy("off")
    assert (off.enabled, off.cooldown, config.settings.history) == (False, 1.5, None)
    assert "last good values" in note


def test_a_key_that_was_set_since_the_last_good_file_applies(salvaged):
    config, _ = salvaged(f"{OFF}statless = true", "[policy.off]\nenabled = true")
    assert not config.wrapped_policy("off").enabled


def test_defaults_waive_no_safeguard_for_a_server_whose_exemption_is_mistyped(salvaged):
    text = "[defaults]\nstateless = true\nmax_crashes = 9\n[policy.notes]\nstatless = false"
    config, note = salvaged(text)
    notes = config.wrapped_policy("notes")
    assert (notes.stateless, notes.max_crashes) == (False, 9)
    assert "stateless under [defaults]" in note


def test_an_entrys_policy_holds_and_no_definition_or_alert_command_is_stored(tmp_path, salvaged):
    good = (
        '[supervisor]\non_alert = ["curl", "hunter2"]\n'
        '[[servers]]\nname = "s"\ncommand = "hunter2"\nenabled = false\n'
    )
    (file := tmp_path / "good.toml").write_text(good)
    assert b"hunter2" not in msgspec.json.encode(load(str(file)).keys)
    config, note = salvaged(f"{good}oops = 1")
    assert (config.servers, config.wrapped_policy("s").enabled) == ((), False)
    assert "the commands in [[servers]], on_alert" in note

import codecs

import pytest
import tomli
from hypothesis import given
from hypothesis import strategies as st

from mcptop.config.model import ConfigError
from mcptop.config.setting import read_value, with_key, without_key
from mcptop.config.source import Source, read_source

MAIL = '[[servers]]\nname = "mail"\ncommand = "npx"'
CASES = [
    ("", "[policy.mail]\nlazy = false\n"),
    ("# mine", "# mine\n\n[policy.mail]\nlazy = false\n"),
    ("[policy.mail] # why\n", "[policy.mail] # why\nlazy = false\n"),
    ("[policy.mail]\nlazy  =  true # why", "[policy.mail]\nlazy  =  false # why"),
    (
        "[policy.mail]\n  spare = [\n'a', # x\n] # y\n\n# next\n[defaults]\n",
        "[policy.mail]\n  spare = [\n'a', # x\n] # y\n  lazy = false\n\n# next\n[defaults]\n",
    ),
    ("[policy]\nmail.share = true", "[policy]\nmail.share = true\nmail.lazy = false"),
    ("[policy]\nmail = { share = true }", "[policy]\nmail = { lazy = false, share = true }"),
    ("policy = {}", "policy = { mail.lazy = false }"),
    ("policy.other.share = true\n", "policy.other.share = true\n\n[policy.mail]\nlazy = false\n"),
    (
        f"{MAIL}\nenv.A = 1\n[policy.mail]\nlazy = true",
        f"{MAIL}\nlazy = false\nenv.A = 1\n[policy.mail]\nlazy = true",
    ),
    (f"{MAIL}\n[servers.env]\nA = 1\n", f"{MAIL}\nlazy = false\n[servers.env]\nA = 1\n"),
    (
        'servers = [{ name = "mail", command = "x" }]',
        'servers = [{ lazy = false, name = "mail", command = "x" }]',
    ),
]


@pytest.mark.parametrize(("before", "after"), CASES)
def test_only_the_key_changes_however_the_file_is_laid_out_and_saved(home, before, after):
    file = home / "config.toml"
    ways = [(b"", "utf-8", "\n"), (codecs.BOM_UTF8, "utf-8", "\n")]
    ways += [(codecs.BOM_UTF16_LE, "utf-16-le", "\r\n")] * ("\n" in before)
    for mark, encoding, newline in ways:
        file.write_bytes(mark + before.replace("\n", newline).encode(encoding))
        changed = with_key(read_source(str(file)), "mail", "lazy", False)
        assert changed.encode() == mark + after.replace("\n", newline).encode(encoding)


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("[policy.mail]\nlazy = false\n", ""),
        ("# mine\n\n[policy.mail]\nlazy = false\n", "# mine\n"),
        ("[policy.mail]\nlazy = false\n\n[defaults]\n", "[defaults]\n"),
        ("[policy.mail]\nlazy = false\n\n# next\n[defaults]\n", "# next\n[defaults]\n"),
        ("[policy.mail] # why\nlazy = false\n", "[policy.mail] # why\n"),
        ("[policy.mail]\nlazy = false\n# share = true\n", "[policy.mail]\n# share = true\n"),
        ("[policy.mail]\nlazy = false\nshare = true\n", "[policy.mail]\nshare = true\n"),
    ],
)
def test_a_tables_last_key_takes_the_table_along_unless_it_has_a_comment(before, after, newline):
    changed = without_key(Source("config.toml", before.replace("\n", newline)), "mail", "lazy")
    assert changed.text == after.replace("\n", newline)


texts = st.text(st.sampled_from("a .\"'\\#[]={}é日"), min_size=1)


@given(st.sampled_from([before for before, _ in CASES]), texts, texts)
def test_any_name_and_any_pattern_stay_text(before, name, pattern):
    changed = with_key(Source("config.toml", before), name, "spare", [pattern])
    assert tomli.loads(changed.text)["policy"][name] == {"spare": [pattern]}


@pytest.mark.parametrize(
    ("key", "typed", "value"),
    [
        ("lazy", "false", False),
        ("lazy", "auto", "auto"),
        ("cooldown", "1h 30m", "1h 30m"),
        ("cooldown", '"5s"', "5s"),
        ("max_crashes", "3", 3),
        ("spare", '["*gradle*"]', ["*gradle*"]),
    ],
)
def test_a_value_needs_no_quotes(key, typed, value):
    assert read_value(key, typed) == value


@pytest.mark.parametrize(
    ("key", "typed", "message"),
    [
        ("lasy", "true", 'Did you mean "lazy"'),
        ("memory_budget", "1GB", r"under \[supervisor\]"),
        ("lazy", "no", "lazy must be true or false"),
        ("lazy", "true\nenabled = false", "one line"),
        ("cooldown", "1979-05-27", "cooldown must be a duration"),
        ("spare", "[" * 9000, "spare must be a list"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_key_or_value_is_named_with_the_fix(key, typed, message):
    with pytest.raises(ConfigError, match=message):
        read_value(key, typed)

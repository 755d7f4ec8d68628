"""The manual's links lead somewhere, and what it names exists."""

import re

import pytest

from mcptop.cli import dispatch, parser
from mcptop.config.policy_keys import POLICY_KEYS, SUPERVISOR_KEYS
from mcptop.control import messages
from tests.support.fixtures import CHECKOUT

PAGES = sorted([*CHECKOUT.glob("*.md"), *CHECKOUT.glob("docs/*.md")])


def prose_of(page):
    return re.sub(r"(?ms)^ *```.*?^ *```", "", page.read_text())


def anchors_of(page):
    """As GitHub makes them from headings."""
    headings = re.findall(r"(?m)^#+ (.*)", prose_of(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def leads_somewhere(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors_of(target))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_relative_link_and_anchor_resolves(page):
    links = re.findall(r"\]\((?!https?:)([^)\s]+)\)", prose_of(page))
    assert [link for link in links if not leads_somewhere(page, link)] == []


def test_the_manual_has_at_most_18000_words():
    words = {page.name: len(page.read_text().split()) for page in CHECKOUT.glob("docs/*.md")}
    assert 0 < sum(words.values()) <= 18_000, words


def test_the_config_page_has_a_row_for_every_key_and_no_other():
    text = (CHECKOUT / "docs/config.md").read_text()
    tables = text[text.index("\n## Policy") : text.index("\n## Reloading")]
    assert sorted(re.findall(r"(?m)^\| `(\w+)`", tables)) == sorted(POLICY_KEYS | SUPERVISOR_KEYS)


def test_the_architecture_page_names_every_request_of_the_control_socket():
    text = (CHECKOUT / "docs/architecture.md").read_text()
    ops = list(messages.REQUESTS)
    assert ops and [op for op in ops if f"`{op}`" not in text] == []


@pytest.mark.parametrize("command", parser.build()[1])
def test_the_commands_page_names_every_flag(command, capsys):
    with pytest.raises(SystemExit):
        dispatch.main([command, "--help"])
    flags = set(re.findall(r"(?m)^  (?:-\w[^,\n]*, )?(--[\w-]+)", capsys.readouterr().out))
    documented = re.findall(r"--[\w-]+", (CHECKOUT / "docs/commands.md").read_text())
    assert flags and flags <= set(documented)

"""docs/json.md names every field and value that the commands can print."""

import re

import msgspec.json
import pytest

from mcptop.control.crashes import CrashRecords
from mcptop.control.machine import Machine
from mcptop.control.status import Event, Status
from mcptop.history.figures import History, Tools
from tests.support.fixtures import CHECKOUT


@pytest.mark.parametrize("document", [Status, Event, Machine, History, Tools, CrashRecords])
def test_every_field_and_enum_value_is_documented(document):
    documented = set(re.findall(r'`"?([\w-]+)[`"]', (CHECKOUT / "docs/json.md").read_text()))
    for shape in msgspec.json.schema(document)["$defs"].values():
        assert {*shape.get("properties", ()), *shape.get("enum", ())} <= documented

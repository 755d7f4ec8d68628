"""A lifecycle changes only through its own methods, so its property test sees every change."""

import ast
from pathlib import Path

from mcptop import supervisor
from mcptop.lifecycle.records import InstanceRecord

SOURCES = {
    path: ast.parse(path.read_text()) for path in Path(supervisor.__file__).parent.rglob("*.py")
}


def test_only_the_driver_advances_a_lifecycle():
    callers = {}
    for path, tree in SOURCES.items():
        for function in (node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)):
            for node in ast.walk(function):
                if isinstance(node, ast.Attribute):
                    callers.setdefault(ast.unparse(node), set()).add((path.name, function.name))
    advances = {name: each for name, each in callers.items() if name.endswith("lifecycle.advance")}
    assert advances == {"self.lifecycle.advance": {("driver.py", "_decide")}}
    assert callers["self._decide"] == {("driver.py", "_advance")}
    assert callers["self._advance"] == {("driver.py", "advance")}
    assert not [name for name in callers if "lifecycle._" in name]


def test_nothing_in_the_supervisor_sets_a_field_of_the_lifecycle():
    assigned = [
        (ast.unparse(node.value), node.attr)
        for tree in SOURCES.values()
        for node in ast.walk(tree)
        if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store)
    ]
    assert ("self", "record") in assigned
    assert not [
        (owner, field)
        for owner, field in assigned
        if "lifecycle" in owner
        or "record" in owner
        or (owner != "self" and field in InstanceRecord.__struct_fields__)
    ]

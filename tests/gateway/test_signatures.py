"""A tool's signature changes with what a call means, and with nothing else."""

import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mcptop.gateway.session.signatures import signature_of

names = st.sampled_from(["path", "description", "type", "default", "title", "dry_run"])
leaves = st.fixed_dictionaries({"type": st.sampled_from(["string", "boolean", "integer"])})


def objects(inner):
    def of(properties):
        return {"type": "object", "properties": properties, "required": list(properties)[:2]}

    unions = st.lists(inner, min_size=2, max_size=3).map(lambda each: {"anyOf": each})
    return st.dictionaries(names, inner, min_size=1).map(of) | unions


schemas = st.recursive(leaves, objects, max_leaves=8)


def reworded(schema, chance):
    """The same schema in another order, with other descriptions."""
    result = {"description": str(chance.random()), "title": str(chance.random())}
    for word, value in chance.sample(list(schema.items()), len(schema)):
        if word == "properties":
            value = {n: reworded(value[n], chance) for n in chance.sample(list(value), len(value))}
        elif word == "anyOf":
            value = [reworded(each, chance) for each in reversed(value)]
        result[word] = value[::-1] if word == "required" else value
    return result


def retyped(schema):
    """The same schema with another type at its first leaf."""
    if "anyOf" in schema:
        return {"anyOf": [retyped(schema["anyOf"][0]), *schema["anyOf"][1:]]}
    if "properties" not in schema:
        return {"type": "array"}
    name, first = next(iter(schema["properties"].items()))
    return schema | {"properties": schema["properties"] | {name: retyped(first)}}


def signature(schema):
    return signature_of({"name": "tool", "inputSchema": schema})


@given(schemas, st.integers())
def test_order_and_descriptions_do_not_count_and_a_type_at_any_depth_does(schema, seed):
    assert signature(reworded(schema, random.Random(seed))) == signature(schema)
    assert signature(retyped(schema)) != signature(schema)


@pytest.mark.parametrize(
    ("before", "after", "differs"),
    [
        ({"properties": {"dry_run": {}}}, {"properties": {"rehearse": {}}}, True),
        ({"properties": {"description": {}}}, {"properties": {}}, True),
        ({"required": ["a"]}, {"required": ["a", "b"]}, True),
        ({"enum": ["dry", "live"]}, {"enum": ["preview", "live"]}, True),
        ({"default": True}, {"default": False}, True),
        ({"default": "a,b"}, {"default": "b,a"}, False),
        ({"required": [], "additionalProperties": False}, {}, False),
        ({"type": "string"}, {"type": ["string"]}, False),
    ],
)
def test_what_counts(before, after, differs):
    assert (signature(before) != signature(after)) == differs


@given(st.recursive(st.none() | st.text(), st.lists) | st.dictionaries(names, leaves))
def test_any_value_has_a_signature(junk):
    schema = dict.fromkeys(("properties", "items", "enum", "prefixItems", "required"), junk)
    assert signature(schema) == signature(dict(reversed(schema.items())))

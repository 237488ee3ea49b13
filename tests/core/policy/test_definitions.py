import pytest

from doorlatch_core.policy.definitions import digest_definition

TEXT, NUMBER = {"type": "string"}, {"type": "number"}


def is_order_ignored(build_schema, values):
    digests = {
        digest_definition({"name": "a", "inputSchema": build_schema(ordering)}) for ordering in (values, values[::-1])
    }
    return len(digests) == 1


@pytest.mark.parametrize(
    ("build_schema", "values"),
    [
        (lambda values: {"required": values}, ["a", "b"]),
        (lambda values: {"properties": {"default": {"enum": values}}}, [1, "a", None]),
        (lambda values: {"$defs": {"a": {"items": {"type": values}}}}, ["string", "null"]),
        (lambda values: {"anyOf": [{"oneOf": values}, TEXT]}, [TEXT, NUMBER]),
        (lambda values: {"dependentRequired": {"a": values}}, ["b", "c"]),
    ],
)
def test_the_order_of_a_set_is_ignored(build_schema, values):
    assert is_order_ignored(build_schema, values)


@pytest.mark.parametrize(
    ("build_schema", "values"),
    [
        (lambda values: {"prefixItems": values}, [TEXT, NUMBER]),
        (lambda values: {"default": {"required": values}}, ["a", "b"]),
        (lambda values: {"const": values}, ["a", "b"]),
        (lambda values: {"enum": [values]}, ["a", "b"]),
        (lambda values: {"enum": values, "enumNames": ["Keep", "Delete"]}, ["keep", "delete"]),
    ],
)
def test_an_order_that_has_a_meaning_counts(build_schema, values):
    assert not is_order_ignored(build_schema, values)

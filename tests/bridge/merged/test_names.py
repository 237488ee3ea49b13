import re

from hypothesis import given
from hypothesis import strategies as st

from doorlatch_bridge.merged.names import assign_exposed_names, qualify_name, qualify_uri, split_uri

NAMES = st.text("ab_", min_size=1, max_size=5) | st.text(min_size=1, max_size=90)


@given(st.dictionaries(NAMES, st.lists(NAMES, max_size=5), max_size=4), st.lists(NAMES, max_size=3))
def test_names_are_unique_safe_and_independent_of_order(own, common):
    offered = {server: [*names, *common] for server, names in own.items()}
    exposed_names = assign_exposed_names(offered)
    assert len(set(exposed_names.values())) == len(exposed_names) == sum(len(set(names)) for names in offered.values())
    assert all(name == pair[1] or re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name) for pair, name in exposed_names.items())
    assert exposed_names == assign_exposed_names({server: names[::-1] for server, names in reversed(offered.items())})


def test_a_server_cannot_take_anothers_qualified_name():
    exposed_names = assign_exposed_names({"a": ["x"], "b": ["x", "y"], "c": ["a__x"]})
    assert exposed_names == {("a", "x"): "a__x", ("b", "x"): "b__x", ("b", "y"): "y", ("c", "a__x"): "c__a__x"}
    assert qualify_name("a__b", "c") != qualify_name("a", "b__c")
    assert "__search_issues_" in qualify_name("s" * 80, "search_issues")


@given(NAMES, st.text())
def test_a_qualified_uri_splits_into_server_and_upstream_uri(server, uri):
    assert split_uri(qualify_uri(server, uri)) == (server, uri)

import json

from hypothesis import given
from hypothesis import strategies as st

from doorlatch_bridge.protocol.frames import NestedPatch, patch_frame

VALUES = st.recursive(
    st.none() | st.integers() | st.text(st.characters()),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=6,
)


@given(VALUES, VALUES.filter(lambda value: value is not None))
def test_a_patch_changes_only_the_given_keys(kept, new):
    frame = json.dumps({"id": 1, "params": {"kept": kept, "gone": 1, "_meta": None}}).encode()
    after = patch_frame(frame, id="x", params=NestedPatch(gone=None, _meta=NestedPatch(token=new)))
    assert json.loads(after) == {"id": "x", "params": {"kept": kept, "_meta": {"token": new}}}


def test_a_patch_preserves_number_literals():
    assert (
        patch_frame(b'{"id":1,"result":{"n":1.10,"big":1e400}}\n', id=2)
        == b'{"id":2,"result":{"n":1.10,"big":1e400}}\n'
    )

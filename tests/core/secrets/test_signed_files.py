import pytest

from doorlatch_core.base.errors import DoorlatchError
from doorlatch_core.secrets.keys import Keys
from doorlatch_core.secrets.signed_files import EncryptedFile, SignedFile
from doorlatch_core.secrets.vault import Vault, open_vault

KEY, OTHER = b"k" * 32, b"o" * 32


@pytest.mark.parametrize("kind", [SignedFile, EncryptedFile])
def test_only_the_same_key_name_and_bytes_open_a_file(kind):
    file, other_name = kind("one", list[str]), kind("two", list[str])
    assert file.read(KEY).state == "missing"
    file.write(KEY, ["abc"])
    written = file.path.read_bytes()
    assert file.read(KEY) == ("intact", ["abc"]) and file.read(OTHER) == ("broken", None)
    other_name.path.write_bytes(written)
    assert other_name.read(KEY) == ("broken", None)
    for index in range(written.index(b"\n"), len(written)):
        file.path.write_bytes(written[:index] + bytes([written[index] ^ 1]) + written[index + 1 :])
        assert file.read(KEY) == ("broken", None)
    file.path.write_bytes(written.replace(b'"version":1', b'"version":2'))
    with pytest.raises(DoorlatchError, match="newer"):
        file.read(KEY)


def test_tokens_under_a_lost_key_are_set_aside_not_overwritten(home):
    Vault(open_vault(Keys("keyring", KEY, KEY))).set("a", "first")
    vault = Vault(open_vault(Keys("keyring", OTHER, OTHER)))
    with pytest.raises(DoorlatchError, match="belongs to another key"):
        vault.set("b", "second")
    vault.archive_unreadable()
    vault.set("b", "second")
    assert Vault(open_vault(Keys("keyring", OTHER, OTHER))).values == {"b": "second"}
    assert len(list((home / "doorlatch/state").glob("secrets-unreadable-*"))) == 1

"""The tray app gets its keys and tokens without taking on the libraries that open them."""

import subprocess
import sys

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux unlocks in a child")

UNLOCK = """
import sys
from doorlatch_desktop.gui.memory import create_unlocker

unlock = create_unlocker()
for _attempt in range(2):
    vault = unlock(create=True)
    print(vault.keys.backend, vault.content.values, "keyring" in sys.modules or "cryptography" in sys.modules)
"""


def test_the_first_unlocking_imports_no_keyring_and_a_later_one_still_works(keyring, gateway):
    assert gateway.run("secret", "set", "mail", input="hunter22").returncode == 0
    output = subprocess.run([sys.executable, "-c", UNLOCK], capture_output=True, text=True, check=True).stdout
    assert output.splitlines() == ["keyring {'mail': 'hunter22'} False", "keyring {'mail': 'hunter22'} True"]

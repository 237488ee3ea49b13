"""Names in Doorlatch's settings for the servers and tokens that come from the apps."""

import re
from collections.abc import Iterator
from itertools import count

from msgspec import structs

from doorlatch_core.app_setup.stores import SetupSecretStore
from doorlatch_core.settings.model import ServerSettings, Settings
from doorlatch_core.settings.placeholders import APP_CWD, get_launch_identity, list_placeholder_names

MAX_NAME_LENGTH = 48


def sanitize_name(text: str) -> str:
    """Return `text` as a safe shim argument: no space, no leading dash, and nothing that an app would expand."""
    return re.sub(r"[^\w.-]+", "-", text)[:MAX_NAME_LENGTH].strip("-.") or "server"


def generate_name_candidates(name: str, qualifier: str = "") -> Iterator[str]:
    yield name
    if qualifier:
        yield (name := f"{name}-{sanitize_name(qualifier).lower()}")
    yield from (f"{name}-{number}" for number in count(2))


def is_same_launch(first: ServerSettings, second: ServerSettings) -> bool:
    return _get_identity(first) == _get_identity(second)


def _get_identity(server: ServerSettings) -> tuple[object, ...]:
    """Ignores `pass_env` and APP_CWD, which differ between apps that start the same server."""
    normalized = structs.replace(server, pass_env=(), cwd=None if server.cwd == APP_CWD else server.cwd)
    return (*get_launch_identity(normalized), server.client_id, server.redirect_uri)


class SecretNameAllocator:
    """Allocates secret names that neither overwrite a stored secret nor collide with one in the settings."""

    def __init__(self, store: SetupSecretStore, settings: Settings) -> None:
        self._store = store
        self._referenced_names = {
            name for server in settings.servers.values() for name in list_placeholder_names(server, "secret")
        }
        self.values: dict[str, str] = {}

    def allocate_name(self, server: str, label: str, value: str) -> str:
        """Return a secret name for `value`.

        An empty `value` reserves a name for a token that the user will enter later.
        """
        preferred_name = f"{sanitize_name(server)}-{sanitize_name(label or 'token')}".lower().replace("_", "-")
        name = next(name for name in generate_name_candidates(preferred_name) if self._is_available(name, value))
        self.values[name] = value
        return name

    def _is_available(self, name: str, value: str) -> bool:
        stored_value = self.values.get(name, self._store.get(name))
        return name not in self._referenced_names if stored_value is None else bool(value) and stored_value == value

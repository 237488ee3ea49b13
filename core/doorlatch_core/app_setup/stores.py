"""The interfaces that set-up needs from the daemon, which alone holds the keys and the accepted settings."""

from typing import Protocol


class SetupSecretStore(Protocol):
    """Read and write access to the stored secrets."""

    @property
    def error_message(self) -> str | None:
        """Why no token can be stored or read now, with the remediation."""

    def get(self, name: str) -> str | None: ...

    def set(self, name: str, value: str) -> None: ...


class SetupSettingsStore(Protocol):
    """Read and write access to the text of the accepted settings."""

    def get_text(self) -> str:
        """Return the settings that the user accepted."""

    def replace_text(self, text: str) -> None:
        """Save and accept these settings, or raise DoorlatchError."""

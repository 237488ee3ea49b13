"""User-facing errors. Each message names the cause and the next step."""


class DoorlatchError(Exception):
    """An operation was refused or failed. The message is shown to the user."""

    exit_code = 1


class SettingsError(DoorlatchError):
    """A command line or a settings file is invalid."""

    exit_code = 2

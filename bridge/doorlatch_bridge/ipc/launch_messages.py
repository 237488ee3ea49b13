"""The message with which the bridge asks the daemon before it passes a stored secret to a server."""

from typing import Literal

from msgspec import Struct

# The accepted settings ask the app for every kind but "account", "home" and "search_path".
InputKind = Literal["directory", "command", "argument", "url", "variable", "account", "home", "search_path"]


class LaunchInput(Struct, frozen=True):
    """A value from the app that can select the program that gets a secret, or where that program sends it."""

    kind: InputKind
    name: str  # the variable's name, or the argument's index
    value: str  # with each secret's name in place of the secret


class CheckLaunch(Struct, frozen=True):
    """`inputs` is the launch identity. Reply with None if it is accepted; otherwise ask the user, and fail."""

    server: str
    inputs: tuple[LaunchInput, ...]
    app: str
    is_inspection: bool = False  # Doorlatch starts the server itself, to list its tools

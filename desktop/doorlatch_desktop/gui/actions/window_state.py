"""Persistent UI state. It has no effect on policy."""

import logging
from pathlib import Path

import msgspec
from msgspec import Struct, structs

from doorlatch_core.base import codec
from doorlatch_core.base.directories import get_state_path
from doorlatch_core.base.errors import DoorlatchError
from doorlatch_core.base.files import save_file
from doorlatch_core.base.i18n import _

FORMAT_VERSION = 1


class WindowState(Struct, frozen=True):
    """The content of `window.json`."""

    version: int = FORMAT_VERSION
    has_seen_welcome: bool = msgspec.field(default=False, name="welcomed")
    declined_suggestions: tuple[tuple[str, str], ...] = msgspec.field(
        default=(), name="declined"
    )  # (server, tool) pairs


def load_window_state() -> WindowState:
    try:
        state = codec.decode(_get_state_file().read_bytes(), WindowState)
    except FileNotFoundError:
        return WindowState()
    except OSError as error:  # the content may be intact, so it must not be overwritten
        text = _("Doorlatch cannot read {file} ({cause}). Check its owner and permissions.")
        raise DoorlatchError(text.format(file=_get_state_file(), cause=error.strerror)) from error
    except ValueError, RecursionError:
        logging.getLogger(__name__).info("window.json is damaged, so the window uses its defaults")
        return WindowState()
    if state.version > FORMAT_VERSION:
        raise DoorlatchError(_("The window's state was saved by a newer Doorlatch. Install the newest version."))
    return state


def update_window_state(**changes: object) -> None:
    save_file(_get_state_file(), codec.encode(structs.replace(load_window_state(), **changes)))


def _get_state_file() -> Path:
    return Path(get_state_path("window.json"))

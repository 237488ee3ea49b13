"""Classification overrides for well-known servers, selected by the settings and never by what a server reports."""

import tomllib
from functools import cache

import msgspec

from doorlatch_core.base.errors import SettingsError
from doorlatch_core.policy.classifier.tool import EffectKind
from doorlatch_core.policy.launchers import identify_package
from doorlatch_core.policy.lexicon import load_word_lists
from doorlatch_core.settings.model import Dialect, ServerSettings, SettingsSection
from doorlatch_core.settings.presets import PRESET_DIRECTORY, list_preset_names


class PresetTool(SettingsSection, frozen=True):
    """A preset's overrides for one tool."""

    effect: EffectKind | None = None
    sql_arg: str | None = None
    read_with_only: tuple[str, ...] = ()  # a read when given some of these arguments and no others
    output_args: tuple[str, ...] = ()
    preview_with: dict[str, bool | str] | None = None
    previews_by_default: bool = False  # leaving out the arguments of preview_with previews too


class _ToolGroup(PresetTool, frozen=True):
    names: str = ""


class Preset(SettingsSection, frozen=True):
    """The overrides for one well-known server."""

    name: str
    like: str | None = None  # another preset, whose tools this one shares
    dialect: Dialect | None = None
    tools: tuple[_ToolGroup, ...] = ()

    def get_tool(self, name: str) -> PresetTool:
        for group in self.tools:
            if name in group.names.split():
                return group
        return _load_preset(self.like).get_tool(name) if self.like else PresetTool()


def find_preset(server: ServerSettings) -> Preset | None:
    if name := server.preset or server.builtin:
        return _load_preset(name)
    source = identify_package(server) or ""
    names = (source, f"{source.partition('/')[0]}/*")  # all of an npm scope belongs to one publisher
    known = load_word_lists("known_servers")
    return next((_load_preset(name) for name, sources in known.items() if not sources.isdisjoint(names)), None)


@cache
def _load_preset(name: str) -> Preset:
    if name not in list_preset_names():
        raise SettingsError(f"There is no preset called {name!r}. Use one of: {', '.join(list_preset_names())}.")
    return msgspec.convert(
        {"name": name, **tomllib.loads((PRESET_DIRECTORY / f"{name}.toml").read_text("utf-8"))}, Preset
    )

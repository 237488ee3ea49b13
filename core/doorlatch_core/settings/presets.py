"""The valid values of the `preset` setting."""

from doorlatch_resources import RESOURCES

PRESET_DIRECTORY = RESOURCES / "presets"


def list_preset_names() -> list[str]:
    return sorted(path.stem for path in PRESET_DIRECTORY.glob("*.toml"))

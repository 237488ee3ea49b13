"""What an owner can set about a banner."""

import tomllib
from functools import cache
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct, field

from doorlatch_consent.constants import OPTIONAL_CATEGORIES, Name, OptionalCategory, Prose
from doorlatch_core.base.errors import DoorlatchError
from doorlatch_resources import RESOURCES

Color = Annotated[str, Meta(pattern="^#(?:[0-9a-fA-F]{3}){1,2}$")]
Language = Annotated[str, Meta(pattern="^[a-z]{2,3}(?:-[A-Za-z0-9]{2,8})?$")]
LinkUrl = Annotated[str, Meta(max_length=500, pattern=r"^(?:https?://[^\s<>]+|/(?![/\\])[^\s<>]*)$")]


class BannerColors(Struct, forbid_unknown_fields=True):
    """Accept and reject always share the one button style."""

    background: Color = "#ffffff"
    text: Color = "#1c2430"
    button: Color = "#1f4fa3"
    button_text: Color = "#ffffff"


class BannerTexts(Struct, forbid_unknown_fields=True, omit_defaults=True):
    """Plain text. What is left out comes from the built-in translation."""

    title: Name | None = None
    body: Prose | None = None
    purposes: Name | None = None
    accept: Name | None = None
    reject: Name | None = None
    settings: Name | None = None
    save: Name | None = None
    close: Name | None = None
    reopen: Name | None = None
    details: Name | None = None
    privacy: Name | None = None
    opt_out: Name | None = None
    gpc: Prose | None = None
    necessary: Name | None = None
    necessary_purpose: Prose | None = None
    preferences: Name | None = None
    preferences_purpose: Prose | None = None
    analytics: Name | None = None
    analytics_purpose: Prose | None = None
    marketing: Name | None = None
    marketing_purpose: Prose | None = None


class BannerConfig(Struct, forbid_unknown_fields=True):
    """The settings of a banner that a site's owner can change."""

    layout: Literal["box", "bar", "center"] = "box"
    colors: BannerColors = field(default_factory=BannerColors)
    languages: Annotated[
        list[Language], Meta(min_length=1, max_length=30, description="The first is used when no other fits.")
    ] = field(default_factory=lambda: ["en"])
    texts: Annotated[
        dict[Language, BannerTexts], Meta(max_length=30, description="Your own wording, by language.")
    ] = {}
    categories: list[OptionalCategory] = field(default_factory=lambda: list(OPTIONAL_CATEGORIES))
    preselected: Annotated[list[OptionalCategory], Meta(description="Ticked in advance, but still not running.")] = []
    reject_on_first_layer: bool = True
    reopen: Annotated[
        Literal["button", "own_link", "none"],
        Meta(description="own_link: the site has its own element marked data-consent-open."),
    ] = "button"
    respect_gpc: bool = True
    consent_mode: Annotated[bool, Meta(description="Send Google Consent Mode v2 signals.")] = True
    remember_days: Annotated[int, Meta(ge=1, le=400)] = 182
    privacy_url: LinkUrl | None = None
    opt_out_url: Annotated[LinkUrl, Meta(description="The site's “Do Not Sell or Share” page.")] | None = None

    def __post_init__(self) -> None:
        self.languages = list(dict.fromkeys(self.languages))
        self.categories = [name for name in OPTIONAL_CATEGORIES if name in self.categories]
        self.preselected = [name for name in self.categories if name in self.preselected]

    def get_texts(self, language: str) -> dict[str, str]:
        """Return the texts for `language`.

        A key that neither the built-in translation nor the owner supplies is absent.
        """
        built_in = load_translations().get(language.partition("-")[0], {})
        overrides: dict[str, str] = msgspec.to_builtins(self.texts.get(language, BannerTexts()))
        return built_in | overrides


@cache
def load_translations() -> dict[str, dict[str, str]]:
    return tomllib.loads((RESOURCES / "consent" / "texts.toml").read_text(encoding="utf-8"))


def read_config(stored: dict[str, Any]) -> BannerConfig:
    try:
        return msgspec.convert(stored, BannerConfig)
    except msgspec.ValidationError as error:
        raise DoorlatchError(f"That is not a valid banner: {error}. get_banner shows every setting.") from error


def apply_patch(config: BannerConfig, changes: dict[str, Any]) -> BannerConfig:
    """Applies a JSON Merge Patch (RFC 7396), so null restores a default."""
    result = read_config(_merge_patch(msgspec.to_builtins(config), changes))
    if "languages" not in changes:  # texts for a new language also enable that language
        result.languages += [code for code in result.texts if code not in (*config.texts, *result.languages)]
    return read_config(msgspec.to_builtins(result))


def _merge_patch(old: Any, patch: Any) -> Any:
    if not isinstance(patch, dict):
        return patch
    old = old if isinstance(old, dict) else {}
    merged = old | {key: _merge_patch(old.get(key), value) for key, value in patch.items()}
    return {key: value for key, value in merged.items() if value is not None}

"""The settings that only the workspace's operator may set. No tool changes them."""

import os
import tomllib
from pathlib import Path
from typing import Annotated, Literal
from urllib.parse import urlsplit

import msgspec
from msgspec import Meta, Struct, field

from doorlatch_consent.constants import Cadence, HttpUrl, Name
from doorlatch_core.base.directories import get_state_path
from doorlatch_core.base.errors import SettingsError
from doorlatch_core.net.addresses import is_loopback_host

DATABASE_VARIABLE = "DOORLATCH_CONSENT_DATABASE_URL"
SETTINGS_VARIABLE = "DOORLATCH_CONSENT_SETTINGS"

Positive = Annotated[int, Meta(ge=1)]
Port = Annotated[int, Meta(ge=1, le=65535)]


class OperatorSection(Struct, forbid_unknown_fields=True):
    """The base of the operator settings' tables, which reject unknown keys."""


class OperatorLimits(OperatorSection):
    """The [limits] table: quotas on sites, scans and consent records."""

    sites: Positive | None = None
    pages_per_scan: Positive = 200
    fastest_cadence: Cadence = "hourly"
    records_per_minute_per_site: Positive = 600_000
    # Unless it is set, only public addresses are counted. Any other is a proxy, an office or the operator's own test.
    records_per_minute_per_address: Positive | None = None

    @property
    def records_per_address(self) -> int:
        return self.records_per_minute_per_address or 6_000


class SmtpSettings(OperatorSection):
    """The [smtp] table: the mail server for e-mail alerts."""

    host: str
    sender: Name
    port: Port | None = None
    security: Literal["starttls", "tls", "none"] = "starttls"
    username: str | None = None
    password_env: str = "DOORLATCH_CONSENT_SMTP_PASSWORD"


class DirectoryDestination(OperatorSection, tag_field="kind", tag="folder"):
    """An export destination in the local file system."""

    path: str

    def __post_init__(self) -> None:
        if not Path(self.path).expanduser().is_absolute():  # processes that run jobs have different working directories
            raise ValueError("a destination's path must be absolute")


class BucketDestination(OperatorSection, tag_field="kind", tag="s3"):
    """An export destination in S3-compatible storage."""

    endpoint: HttpUrl
    bucket: str
    prefix: str = ""
    region: str | None = None
    access_key_env: str = "DOORLATCH_CONSENT_S3_ACCESS_KEY"
    secret_key_env: str = "DOORLATCH_CONSENT_S3_SECRET_KEY"


class NameserverSettings(OperatorSection):
    """The [dns] table: the DNS server for domain verification."""

    address: str
    port: Port = 53


class OperatorSettings(OperatorSection):
    """The contents of the workspace's settings.toml."""

    database_url: str | None = None
    public_url: HttpUrl | None = None
    browser: str | None = None
    browser_sandbox: bool = True
    local_sites: bool | None = None
    verified_domains_only: bool = False
    allow_private: list[str] = []
    trusted_proxies: list[str] = field(default_factory=lambda: ["127.0.0.1", "::1"])
    limits: OperatorLimits = field(default_factory=OperatorLimits)
    smtp: SmtpSettings | None = None
    dns: NameserverSettings | None = None
    destinations: dict[str, DirectoryDestination | BucketDestination] = {}

    @property
    def allows_local_sites(self) -> bool:
        """By default, a shared server does not let a token holder scan its loopback or private network."""
        is_personal = self.public_url is None or is_loopback_host(urlsplit(self.public_url).hostname or "")
        return is_personal if self.local_sites is None else self.local_sites

    @property
    def password_variables(self) -> list[str]:
        names = {self.smtp.password_env} if self.smtp else set()
        for destination in self.destinations.values():
            if isinstance(destination, BucketDestination):
                names |= {destination.access_key_env, destination.secret_key_env}
        return sorted(names)


def get_workspace_directory() -> Path:
    return Path(get_state_path("consent"))


def get_database_path() -> Path:
    return get_workspace_directory() / "workspace.sqlite3"


def is_workspace_created(settings: OperatorSettings) -> bool:
    return settings.database_url is not None or get_database_path().exists()


def load_settings(**overrides: str | None) -> OperatorSettings:
    """The file, then the environment, then whichever overrides are not None."""
    configured_path = os.environ.get(SETTINGS_VARIABLE)
    path = Path(configured_path).expanduser() if configured_path else get_workspace_directory() / "settings.toml"
    override_items = [("database_url", os.environ.get(DATABASE_VARIABLE)), *overrides.items()]
    try:
        text = path.read_text(encoding="utf-8-sig") if configured_path or path.exists() else ""
        settings = msgspec.convert(
            tomllib.loads(text) | {name: value for name, value in override_items if value}, OperatorSettings
        )
    except (OSError, ValueError) as error:
        raise SettingsError(f"A consent setting is wrong: {error}. Correct it in {path}, or in the command.") from error
    settings.public_url = settings.public_url and settings.public_url.rstrip("/")
    return settings

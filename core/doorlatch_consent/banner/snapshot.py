"""Snapshots of everything that a visitor sees: the banner's settings and the declaration. A version stores one."""

from typing import Any

import msgspec
from msgspec import Struct
from sqlalchemy import select
from sqlalchemy.orm import Session

from doorlatch_consent.banner.config import BannerConfig, read_config
from doorlatch_consent.constants import KIND_NAMES, Category, TrackerKind
from doorlatch_consent.store.models import BannerVersion, Site, SiteService, Tracker


class DeclaredService(Struct):
    """A service as the declaration lists it."""

    name: str
    category: Category
    provider: str | None
    purpose: str | None
    privacy_url: str | None


class DeclaredTracker(Struct):
    """A cookie, storage key or host as the declaration lists it."""

    kind: TrackerKind
    name: str
    domain: str
    category: Category
    service: str | None = None
    provider: str | None = None
    purpose: str | None = None
    duration: str | None = None


class BannerSnapshot(Struct):
    """A site's banner settings with its declared services and trackers."""

    site_name: str
    config: BannerConfig
    services: list[DeclaredService]
    trackers: list[DeclaredTracker]

    def to_diffable_dict(self) -> dict[str, Any]:
        """Keyed by name, so that a diff shows one added tracker as just that."""
        return {
            "site name": self.site_name,
            "banner": msgspec.to_builtins(self.config),
            **{f"service {service.name}": _get_fields_except(service, "name") for service in self.services},
            **{
                format_tracker_label(tracker.kind, tracker.name, tracker.domain): _get_fields_except(
                    tracker, "kind", "name", "domain"
                )
                for tracker in self.trackers
            },
        }


def format_tracker_label(kind: str, name: str, domain: str) -> str:
    return f"{KIND_NAMES[kind]} {name}" + (f" on {domain}" if domain and kind != "host" else "")


def _get_fields_except(struct: Struct, *excluded_names: str) -> dict[str, Any]:
    return {name: value for name, value in msgspec.structs.asdict(struct).items() if name not in excluded_names}


def list_site_services(session: Session, site: Site) -> list[SiteService]:
    # Sorted here, as the two databases order text differently.
    return sorted(session.scalars(select(SiteService).where(SiteService.site_id == site.id)), key=lambda row: row.name)


def list_declared_trackers(session: Session, site: Site) -> list[DeclaredTracker]:
    rows = session.execute(select(Tracker, SiteService).outerjoin(SiteService).where(Tracker.site_id == site.id))
    declared = [
        DeclaredTracker(
            tracker.kind,
            tracker.name,
            tracker.domain,
            tracker.category,
            service=service.name if service else None,
            provider=(service and service.provider) or tracker.provider,
            purpose=tracker.purpose or (service.purpose if service else None),
            duration=tracker.duration,
        )
        for tracker, service in rows
    ]
    return sorted(declared, key=lambda tracker: (tracker.kind, tracker.name, tracker.domain))


def build_draft_snapshot(session: Session, site: Site) -> BannerSnapshot:
    services = msgspec.convert(list_site_services(session, site), list[DeclaredService], from_attributes=True)
    return BannerSnapshot(site.name, read_config(site.draft), services, list_declared_trackers(session, site))


def load_snapshot(version: BannerVersion) -> BannerSnapshot:
    return msgspec.convert(version.snapshot, BannerSnapshot)

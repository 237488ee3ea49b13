"""Finds the version that is live in each environment, and writes its files."""

from pathlib import Path

from sqlalchemy import Select, select
from sqlalchemy.orm import Session

from doorlatch_consent.banner import bundle
from doorlatch_consent.banner.snapshot import load_snapshot
from doorlatch_consent.constants import Environment
from doorlatch_consent.store.models import BannerRelease, BannerVersion
from doorlatch_consent.store.workspace import ConsentWorkspace
from doorlatch_core.base.errors import DoorlatchError
from doorlatch_core.base.files import write_atomically


def select_live_version_id(site_id: str, environment: str) -> Select[str]:
    released = select(BannerRelease.version_id).where(
        BannerRelease.site_id == site_id, BannerRelease.environment == environment
    )
    return released.order_by(BannerRelease.id.desc()).limit(1)


def get_live_version(session: Session, site_id: str, environment: str) -> BannerVersion | None:
    return session.scalar(
        select(BannerVersion).where(BannerVersion.id == select_live_version_id(site_id, environment).scalar_subquery())
    )


def list_versions(session: Session, site_id: str, environment: Environment | None = None) -> list[BannerVersion]:
    """The newest first. With an environment, only those that were ever live there."""
    query = select(BannerVersion).where(BannerVersion.site_id == site_id).order_by(BannerVersion.number.desc())
    if environment:
        released = select(BannerRelease.version_id).where(
            BannerRelease.site_id == site_id, BannerRelease.environment == environment
        )
        query = query.where(BannerVersion.id.in_(released))
    return list(session.scalars(query))


def get_offered_categories(session: Session, site_id: str, environment: Environment) -> dict[int, set[str]]:
    """Map the number of each version that was ever live in `environment` to its categories."""
    released = select(BannerVersion.number, BannerVersion.snapshot["config"]["categories"]).join(BannerRelease)
    rows = session.execute(released.where(BannerRelease.site_id == site_id, BannerRelease.environment == environment))
    return {number: set(categories) for number, categories in rows}


def get_previous_version_number(session: Session, site_id: str, environment: Environment) -> int | None:
    """Return the number of the version that the live one replaced, skipping versions that a rollback withdrew."""
    released = select(BannerVersion.number, BannerRelease.action).join(BannerRelease).order_by(BannerRelease.id)
    stack: list[int] = []
    for number, action in session.execute(
        released.where(BannerRelease.site_id == site_id, BannerRelease.environment == environment)
    ):
        if action == "rollback" and number in stack:
            while stack.pop() != number:
                pass
        stack.append(number)
    return stack[-2] if len(stack) > 1 else None


def render_files(workspace: ConsentWorkspace, version: BannerVersion, environment: Environment) -> dict[str, str]:
    public_url = workspace.settings.public_url
    return bundle.render_published_files(
        load_snapshot(version), version.site_id, environment, version.number, public_url
    )


def get_published_directory(workspace: ConsentWorkspace, site_id: str, environment: Environment) -> Path:
    return workspace.directory / "published" / site_id / environment


def write_files(workspace: ConsentWorkspace, version: BannerVersion, environment: Environment) -> None:
    directory = get_published_directory(workspace, version.site_id, environment)
    snippet = bundle.render_snippet(version.site_id, environment, workspace.settings.public_url)
    try:
        # The script comes last: if anything fails, visitors keep the banner that they had.
        for name, text in {"snippet.html": f"{snippet}\n", **render_files(workspace, version, environment)}.items():
            write_atomically(directory / name, text.encode(), mode=0o644)
    except OSError as error:
        raise DoorlatchError(
            f"Nothing was published, because {directory} cannot be written ({error.strerror}). Mend that and try again."
        ) from error


def build_install_instructions(workspace: ConsentWorkspace, site_id: str, environment: Environment) -> dict[str, str]:
    public_url = workspace.settings.public_url
    upload = "" if public_url else "Copy the folder's files to the place that the snippet names, after every publish. "
    return {
        "snippet": bundle.render_snippet(site_id, environment, public_url),
        "folder": str(get_published_directory(workspace, site_id, environment)),
        "steps": f"{upload}Put the snippet first in every page's <head>. Hold back each tracking script with "
        '<script type="text/plain" data-category="marketing">, and each frame with '
        '<iframe data-category="marketing" data-src="…">.',
    }

"""Sends each record once to a destination that the operator set up."""

import re
import tempfile
from pathlib import Path

import httpx
from sqlalchemy.orm import Session

from doorlatch_consent import clock
from doorlatch_consent.jobs import queue, schedules
from doorlatch_consent.notifications.events import publish_event
from doorlatch_consent.operator_settings import BucketDestination
from doorlatch_consent.records import cutoff
from doorlatch_consent.records.export import MEDIA_TYPES, write_file
from doorlatch_consent.store import vault
from doorlatch_consent.store.models import Site
from doorlatch_consent.store.operations import RecordExport, Schedule
from doorlatch_consent.store.workspace import ConsentWorkspace
from doorlatch_core.base.errors import DoorlatchError


def run_job(workspace: ConsentWorkspace, job: queue.JobLease) -> queue.ResultWriter:
    with workspace.begin_read() as session:
        schedule = session.get_one(Schedule, job.subject)
        site = session.get_one(Site, schedule.site_id)
    if not schedules.is_due(schedule, workspace.settings.limits):
        return lambda session: schedules.schedule_next_run(
            session, session.get_one(Schedule, job.subject), workspace.settings.limits
        )
    name, since = schedule.options["destination"], schedule.exported_until
    destination = workspace.settings.destinations.get(name)
    if destination is None:
        raise DoorlatchError(f"the operator has removed the destination “{name}”. Choose another.")
    until = cutoff.advance_cutoff(workspace, minimum=since + 1)  # file names have a resolution of one second
    export = RecordExport(site_id=site.id, format=schedule.options["format"], since=since, until=until)
    # Named by where it starts, so that a run which is repeated replaces its own file.
    start = f"{clock.to_datetime(since):%Y%m%dT%H%M%SZ}"
    file = f"{re.sub('[^a-z0-9.-]', '_', site.domain)}/{schedule.id}-from-{start}.{export.format}"
    if isinstance(destination, BucketDestination):
        with tempfile.TemporaryDirectory(dir=workspace.directory) as temporary_directory:
            write_file(workspace, export, Path(temporary_directory, "export"), by_position=True)
            _upload_file(workspace, destination, file, Path(temporary_directory, "export"), MEDIA_TYPES[export.format])
    else:
        write_file(workspace, export, Path(destination.path).expanduser() / file, by_position=True)

    def store_result(session: Session) -> None:
        current = session.get_one(Schedule, job.subject)
        if current.options == schedule.options:
            current.exported_until = until
        schedules.finish_run(session, current, workspace.settings.limits, f"wrote {file} to {name}")
        publish_event(session, site, "export.completed", destination=name, file=file)

    return store_result


def _upload_file(
    workspace: ConsentWorkspace, bucket: BucketDestination, name: str, file: Path, media_type: str
) -> None:
    from minio import Minio
    from minio.error import MinioException
    from urllib3.exceptions import HTTPError

    with workspace.begin_read() as session:
        access_key = vault.get_password(session, bucket.access_key_env)
        secret_key = vault.get_password(session, bucket.secret_key_env)
    endpoint = httpx.URL(bucket.endpoint)
    try:
        client = Minio(
            endpoint.netloc.decode(),
            access_key=access_key,
            secret_key=secret_key,
            secure=endpoint.scheme == "https",
            region=bucket.region,
        )
        key = f"{bucket.prefix.strip('/')}/{name}".lstrip("/")
        client.fput_object(bucket.bucket, key, str(file), content_type=media_type, num_parallel_uploads=1)
    except (MinioException, HTTPError, ValueError) as error:
        cause = getattr(error, "code", None) or type(error).__name__
        raise DoorlatchError(f"the storage did not take the file ({cause}). Ask the operator to check it.") from error

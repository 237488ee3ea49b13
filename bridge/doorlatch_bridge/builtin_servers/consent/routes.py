"""The routes that need no token: published banners, consent records and signed downloads."""

import gzip
import re
import zlib
from functools import lru_cache
from urllib.parse import urlsplit

from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import PlainTextResponse, Response, StreamingResponse

from doorlatch_consent.banner import releases
from doorlatch_consent.constants import ENVIRONMENTS, Environment
from doorlatch_consent.records import export
from doorlatch_consent.records.intake import MAX_RECORD_BYTES, RecordIntake, RecordRejectedError
from doorlatch_consent.store.models import BannerVersion
from doorlatch_consent.store.workspace import ConsentWorkspace, StoreUnavailableError

# No response depends on a cookie, so any origin may read one. RecordIntake checks the origin of a record.
CORS_HEADERS = {"Access-Control-Allow-Origin": "*", "X-Content-Type-Options": "nosniff"}
_MEDIA_TYPES = {"banner.js": "text/javascript", "declaration.html": "text/html", "declaration.md": "text/markdown"}
_ID_PATTERN = re.compile(r"[a-z]+_[0-9a-f]{16}")


async def read_bounded_body(request: Request, limit: int) -> bytes:
    body = bytearray()
    try:
        async for chunk in request.stream():
            body += chunk
            if len(body) > limit:
                raise HTTPException(413, f"The limit is {limit} bytes.", CORS_HEADERS | {"Connection": "close"})
    except ClientDisconnect:
        raise HTTPException(400) from None
    return bytes(body)


def _get_id_parameter(request: Request, name: str) -> str:
    if not (id_match := _ID_PATTERN.fullmatch(request.path_params[name])):
        raise HTTPException(404, f"There is no such {name}.", CORS_HEADERS)
    return id_match[0]


class PublicRoutes:
    """The handlers of the unauthenticated HTTP routes. Starlette runs the synchronous ones on threads."""

    def __init__(self, workspace: ConsentWorkspace) -> None:
        self._workspace = workspace
        self._intake = RecordIntake(workspace)
        self._get_cached_files = lru_cache(maxsize=256)(self._render_files)  # a version never changes
        self._last_live_version_ids: dict[tuple[str, Environment], str] = {}

    async def accept_record(self, request: Request) -> Response:
        if request.method == "OPTIONS":
            return Response(None, 204, CORS_HEADERS | {"Access-Control-Allow-Headers": "Content-Type"})
        site_id, body = _get_id_parameter(request, "site"), await read_bounded_body(request, MAX_RECORD_BYTES)
        try:
            origin_host = urlsplit(request.headers.get("origin", "")).hostname or ""
        except ValueError:
            origin_host = ""
        try:
            await self._intake.accept_record(site_id, origin_host, request.client.host if request.client else "", body)
        except RecordRejectedError as error:
            retry_headers = {"Retry-After": "60"} if error.status == 429 else {}
            return PlainTextResponse(str(error), error.status, CORS_HEADERS | retry_headers)
        return Response(None, 204, CORS_HEADERS)

    def serve_banner_file(self, request: Request) -> Response:
        name, environment = request.path_params["file"], request.path_params["environment"]
        is_valid_path = name in _MEDIA_TYPES and environment in ENVIRONMENTS
        version_id = (
            self._get_live_version_id(_get_id_parameter(request, "site"), environment) if is_valid_path else None
        )
        if version_id is None:
            raise HTTPException(404, "Nothing is published at this address.")
        content, compressed_content, etag = self._get_cached_files(version_id, environment)[name]
        cache_control = "public, max-age=60" if environment == "production" else "no-cache"
        headers = CORS_HEADERS | {"ETag": etag, "Cache-Control": cache_control, "Vary": "Accept-Encoding"}
        if request.headers.get("if-none-match") == etag:
            return Response(None, 304, headers)
        if "gzip" in request.headers.get("accept-encoding", ""):
            return Response(compressed_content, 200, headers | {"Content-Encoding": "gzip"}, _MEDIA_TYPES[name])
        return Response(content, 200, headers, _MEDIA_TYPES[name])

    def _get_live_version_id(self, site_id: str, environment: Environment) -> str | None:
        """While the database is unavailable, return the last version id that was read."""
        try:
            with self._workspace.connect() as connection:
                if version_id := connection.scalar(releases.select_live_version_id(site_id, environment)):
                    self._last_live_version_ids[site_id, environment] = version_id
        except StoreUnavailableError:
            if (site_id, environment) not in self._last_live_version_ids:
                raise
        return self._last_live_version_ids.get((site_id, environment))

    def _render_files(self, version_id: str, environment: Environment) -> dict[str, tuple[bytes, bytes, str]]:
        with self._workspace.begin_read() as session:
            texts = releases.render_files(self._workspace, session.get_one(BannerVersion, version_id), environment)
        files = {name: text.encode() for name, text in texts.items()}
        return {
            name: (data, gzip.compress(data), f'W/"{version_id}-{zlib.crc32(data):x}"') for name, data in files.items()
        }

    def download_export(self, request: Request) -> Response:
        with self._workspace.begin_read() as session:
            export_row = export.find_signed_export(
                session, _get_id_parameter(request, "export"), request.query_params.get("signature", "")
            )
        if export_row is None:
            raise HTTPException(403, "This link has expired or is not valid. Ask for a new export.")
        headers = {
            "Content-Disposition": f'attachment; filename="{export_row.id}.{export_row.format}"',
            "Cache-Control": "no-store",
        }
        return StreamingResponse(
            export.iterate_chunks(self._workspace, export_row), 200, headers, export.MEDIA_TYPES[export_row.format]
        )

    def check_health(self, _: Request) -> Response:
        with self._workspace.connect() as connection:
            connection.exec_driver_sql("SELECT 1")
        return PlainTextResponse("ok")

"""`doorlatch consent serve`: banners, consent records, downloads, jobs and MCP, in one process."""

import logging
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing

import uvicorn
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route

from doorlatch_bridge.builtin_servers.consent.remote import ConsentMcpEndpoint
from doorlatch_bridge.builtin_servers.consent.routes import CORS_HEADERS, PublicRoutes
from doorlatch_consent.operator_settings import OperatorSettings
from doorlatch_consent.store import vault
from doorlatch_consent.store.key_storage import ConsentKeyringLockedError
from doorlatch_consent.store.workspace import ConsentWorkspace, StoreUnavailableError
from doorlatch_consent.worker.job_worker import JobWorker
from doorlatch_core.base.errors import DoorlatchError
from doorlatch_core.net.addresses import is_loopback_host

log = logging.getLogger(__name__)


def build_app(workspace: ConsentWorkspace) -> Starlette:
    public_routes, mcp = PublicRoutes(workspace), ConsentMcpEndpoint(workspace)

    @asynccontextmanager
    async def lifespan(_: Starlette) -> AsyncIterator[None]:
        with JobWorker(workspace).run_in_background():
            async with mcp.manager.run():
                print(f"The consent workspace is serving at {workspace.settings.public_url}", flush=True)
                yield

    async def on_store_unavailable(_: Request, error: Exception) -> Response:
        log.error("%s", error)
        return PlainTextResponse("The database is unavailable. Try again later.", 503, CORS_HEADERS)

    routes = [
        Route("/records/{site}", public_routes.accept_record, methods=["POST", "OPTIONS"]),
        Route("/banners/{site}/{environment}/{file}", public_routes.serve_banner_file),
        Route("/exports/{export}", public_routes.download_export),
        Route("/health", public_routes.check_health),
        Route("/mcp", mcp, methods=["POST"]),
    ]
    return Starlette(routes=routes, lifespan=lifespan, exception_handlers={StoreUnavailableError: on_store_unavailable})


def serve_http(settings: OperatorSettings, host: str, port: int) -> None:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except (OSError, OverflowError) as error:
        raise DoorlatchError(
            f"Cannot listen on {host} port {port} ({error}). Choose another --host or --port."
        ) from error
    # Connections inherit this. asyncio sets it only on sockets that it made itself.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    if not is_loopback_host(host) and settings.local_sites is None:
        settings.local_sites = False
    if settings.public_url is None:
        name = socket.gethostname() if host in ("0.0.0.0", "::") else f"[{host}]" if ":" in host else host
        settings.public_url = f"http://{name}:{listener.getsockname()[1]}"
    with listener, closing(ConsentWorkspace(settings)) as workspace:
        try:
            with workspace.begin_write() as session:
                vault.register_key(session)
        except ConsentKeyringLockedError as error:  # banners and consent records need no key
            log.warning("Deliveries and uploads wait for their key. %s", error)
        config = uvicorn.Config(
            build_app(workspace),
            access_log=False,  # it would hold visitors' addresses and signed links
            log_level="warning",
            ws="none",
            server_header=False,
            forwarded_allow_ips=settings.trusted_proxies,
            timeout_graceful_shutdown=10,
        )
        uvicorn.Server(config).run([listener])

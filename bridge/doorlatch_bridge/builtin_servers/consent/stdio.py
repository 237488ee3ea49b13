"""`doorlatch consent mcp`."""

import os
from contextlib import ExitStack, closing

import anyio
from mcp.server.stdio import stdio_server

from doorlatch_bridge.builtin_servers.consent.server import McpRequestContext, build_server, get_client_name
from doorlatch_consent.operator_settings import is_workspace_created, load_settings
from doorlatch_consent.store.workspace import ConsentWorkspace
from doorlatch_consent.tools.runner import TOKEN_VARIABLE, ToolRunner
from doorlatch_consent.worker.job_worker import JobWorker


def serve_stdio() -> None:
    # Taken out of the environment, so that no child inherits it.
    token, settings = os.environ.pop(TOKEN_VARIABLE, None), load_settings()
    with ExitStack() as stack:
        workspace = None
        if token and is_workspace_created(settings):
            workspace = stack.enter_context(closing(ConsentWorkspace(settings)))
            stack.enter_context(JobWorker(workspace).run_in_background())

        def create_runner(context: McpRequestContext) -> ToolRunner:
            return ToolRunner(workspace, token, get_client_name(context))

        async def serve() -> None:
            server = build_server(create_runner)
            async with stdio_server() as (read_stream, write_stream):
                await server.run(read_stream, write_stream, server.create_initialization_options())

        anyio.run(serve)

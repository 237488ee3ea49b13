"""A small MCP server for one directory of text files, used by the demo."""

from pathlib import Path

from mcp.server import MCPServer
from mcp.server.mcpserver.exceptions import ToolError


def serve_directory(directory: Path) -> None:
    server = MCPServer("Sample documents", log_level="CRITICAL")

    def resolve_path(path: str) -> Path:
        file = (directory / path).resolve()
        if not file.is_relative_to(directory.resolve()):
            raise ToolError("That is outside the sample folder.")
        return file

    @server.tool()
    def read_text_file(path: str) -> str:
        """Read a text file."""
        return resolve_path(path).read_text(encoding="utf-8")

    @server.tool()
    def write_file(path: str, content: str) -> str:
        """Replace a text file's content."""
        resolve_path(path).write_text(content, encoding="utf-8")
        return "Saved."

    @server.tool()
    def delete_file(path: str) -> str:
        """Delete a file."""
        resolve_path(path).unlink()
        return "Deleted."

    server.run()

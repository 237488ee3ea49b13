"""Writes docs/consent-tools.md: `python -m doorlatch_consent.tools.reference`."""

from pathlib import Path

from doorlatch_consent.constants import SCOPES
from doorlatch_consent.tools.definition import ConsentTool, ConsentToolEffect
from doorlatch_consent.tools.registry import TOOLS
from doorlatch_consent.tools.resources import REQUIRED_SCOPE, RESOURCES, URI_PREFIX

PAGE_PATH = Path("docs", "consent-tools.md")
_KINDS = {
    ConsentToolEffect.READ: "read",
    ConsentToolEffect.JOB: "job",
    ConsentToolEffect.WRITE: "write",
    ConsentToolEffect.DESTROY: "write, destructive",
}
_INTRODUCTION = """\
# Consent tools

Generated from the table of tools by `python -m doorlatch_consent.tools.reference`.
[The consent workspace](consent.md) explains how they fit together.

A *write* also takes `confirm`. A *job* starts work but changes nothing that the owner set up, so it has one step and
is marked read-only. Arguments in bold are required."""


def render_page() -> str:
    blocks = [_INTRODUCTION]
    for scope, meaning in {"no scope": "Needs no token", **SCOPES}.items():
        if rows := [_render_row(tool) for tool in TOOLS.values() if scope in (tool.scopes or ("no scope",))]:
            table = ["| Tool | Kind | What it does | Arguments |", "|---|---|---|---|", *rows]
            blocks += [f"## {scope}", f"{meaning}.", "\n".join(table)]
    resources = "\n".join(f"- `{URI_PREFIX}ID/{name}`: {resource.description}" for name, resource in RESOURCES.items())
    return "\n\n".join([*blocks, "## Resources", f"These need `{REQUIRED_SCOPE}`.", resources]) + "\n"


def _render_row(tool: ConsentTool) -> str:
    required = tool.input_schema.get("required", ())
    names = (
        f"**{name}**" if name in required else name for name in tool.input_schema["properties"] if name != "confirm"
    )
    return f"| `{tool.name}` | {_KINDS[tool.effect]} | {tool.description} | {', '.join(names)} |"


if __name__ == "__main__":
    PAGE_PATH.write_text(render_page(), encoding="utf-8")

"""The display name of an AI app. The app reports it, so no security decision may depend on it."""

import re

from doorlatch_core.base.display_text import sanitize_line
from doorlatch_core.base.i18n import _

MAX_NAME_LENGTH = 32

# The first pattern that matches the start of the reported name wins.
_KNOWN_APPS = (
    ("claude code", "Claude Code"),
    ("claude|local agent mode", "Claude"),
    ("cursor", "Cursor"),
    ("visual studio code|vscode|vs code", "VS Code"),
    ("windsurf", "Windsurf"),
    ("codex", "Codex"),
    ("chatgpt|openai mcp", "ChatGPT"),
    ("gemini cli", "Gemini CLI"),
    ("github copilot|copilot", "Copilot"),
    ("cline", "Cline"),
    ("roo code", "Roo Code"),
    ("continue", "Continue"),
    ("zed", "Zed"),
    ("goose", "Goose"),
    ("lm ?studio", "LM Studio"),
    ("opencode", "OpenCode"),
    ("mcp inspector|inspector", "MCP Inspector"),
)


def format_app_name(reported_name: str | None) -> str:
    # Only letters and digits survive: a name must not be able to end the sentence and start its own.
    name = " ".join(re.findall(r"[^\W_]+", (reported_name or "")[:200]))
    for pattern, display_name in _KNOWN_APPS:
        if re.match(rf"(?:{pattern})\b", name, re.IGNORECASE):
            return display_name
    if name.lower() in ("", "mcp", "client", "mcp client"):
        return _("An AI app")
    return sanitize_line(name[0].upper() + name[1:], MAX_NAME_LENGTH)

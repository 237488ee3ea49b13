"""Prefix each line of stderr with its server's name, for a connection that has several servers."""


class StderrLabeler:
    """Prefixes each line of several interleaved stderr streams with its server's name."""

    def __init__(self) -> None:
        self._open_line_server: str | None = None  # the server whose last line has no newline yet

    def label_lines(self, server: str, text: str) -> str:
        prefix = f"[{server}] "
        start = "" if self._open_line_server == server else f"\n{prefix}" if self._open_line_server else prefix
        is_complete = text.endswith("\n")
        self._open_line_server = None if is_complete else server
        return start + text.removesuffix("\n").replace("\n", f"\n{prefix}") + ("\n" if is_complete else "")

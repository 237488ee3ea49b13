"""Parses untrusted HTML."""

from contextlib import suppress
from html.parser import HTMLParser


class TolerantHtmlParser(HTMLParser):
    """An HTML parser that stops at malformed input instead of raising."""

    def parse_text(self, text: str) -> None:
        """Results from before a malformed declaration, or a character reference of thousands of digits, are kept."""
        with suppress(AssertionError, ValueError):
            self.feed(text)

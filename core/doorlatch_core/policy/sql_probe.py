"""A constant query whose result identifies the database engine."""

import json
import re
import secrets

from doorlatch_core.settings.model import Dialect
from doorlatch_core.tool import Json, get_result_text

MAX_ARGUMENTS_LENGTH = 2_000
MAX_RESULT_LENGTH = 20_000
# Each comparison, with the engines on which it is true. All are valid on all three, since an error would abort an open
# PostgreSQL transaction. None names a function, table or view, which a user could have defined.
_COMPARISONS: dict[str, tuple[Dialect, ...]] = {
    "1 / 2 = 0": ("postgres", "sqlite"),
    "1 = '1'": ("postgres", "mysql"),
    "'a' = 'A'": ("mysql",),
    "CAST('ab' AS CHAR) = 'a'": ("postgres",),
}
_MIN_TERM, _TERM_RANGE = 100_000_000, 300_000_000  # the sum of five terms fits a 32-bit integer
_INTEGER = re.compile(r"[0-9]+")


class EngineProbe:
    """Sums random terms, so that neither an echo of `sql` nor text from the agent can contain an expected result."""

    def __init__(self) -> None:
        base = _draw_term()
        terms = {comparison: _draw_term() for comparison in _COMPARISONS}
        cases = " + ".join(f"CASE WHEN {comparison} THEN {term} ELSE 0 END" for comparison, term in terms.items())
        self.sql = f"SELECT {base} + {cases} AS doorlatch_engine"
        sums: dict[Dialect, int] = {}
        for comparison, engines in _COMPARISONS.items():
            for engine in engines:
                sums[engine] = sums.get(engine, base) + terms[comparison]
        self._expected_results = {engine: str(total) for engine, total in sums.items()}

    def parse_engine(self, result: Json) -> Dialect | None:
        """Return the engine if the tool result, in any table format, has its expected sum and no other engine's."""
        text = f"{get_result_text(result)} {json.dumps(result.get('structuredContent'), ensure_ascii=False)}"
        if result.get("isError") or len(text) > MAX_RESULT_LENGTH:
            return None
        integers = set(_INTEGER.findall(text))
        engines = [engine for engine, expected in self._expected_results.items() if expected in integers]
        return engines[0] if len(engines) == 1 else None


def build_database_key(arguments: Json, sql_arg: str) -> str | None:
    """Serialize the arguments other than `sql_arg`, since any of them may select the database.

    Return None if a probe cannot repeat them: a list or an object may hold bind parameters of the original statement.
    """
    other_arguments = {name: value for name, value in arguments.items() if name != sql_arg}
    if not isinstance(arguments.get(sql_arg), str) or any(
        value and isinstance(value, list | dict) for value in other_arguments.values()
    ):
        return None
    key = json.dumps(other_arguments, sort_keys=True)
    return key if len(key) <= MAX_ARGUMENTS_LENGTH else None


def _draw_term() -> int:
    return _MIN_TERM + secrets.randbelow(_TERM_RANGE)

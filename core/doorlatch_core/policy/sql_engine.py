"""Identifies a server's database engine from its settings, the tool's definition, or the result of a probe."""

import re
from collections.abc import Iterable
from itertools import pairwise
from typing import NamedTuple

from doorlatch_core.policy.launchers import identify_package
from doorlatch_core.policy.lexicon import normalize_key
from doorlatch_core.settings.model import Dialect, ServerSettings
from doorlatch_core.tool import Tool, get_description

_ENGINE_NAMES: dict[Dialect | None, re.Pattern[str]] = {
    "postgres": re.compile(r"postgres|pgsql|supabase|(?<![a-z])(?:pg|psql|pghost|pgdatabase)(?![a-z])"),
    "mysql": re.compile("mysql|mariadb"),
    "sqlite": re.compile("sqlite|libsql"),
    None: re.compile("duckdb|mssql|sql ?server|oracle|snowflake|bigquery|redshift|clickhouse|trino|databricks"),
}
_SCHEME_OR_EXTENSION = re.compile(r"(?:^|=)([\w+:]{1,40}):/|\.(sqlite|duckdb)3?$")
_CONNECTION_VARIABLE = re.compile(
    r"pg(?:host|database)|[a-z]+_(?:host|url|uri|dsn|database|db|db_path|connection_string)"
)
_ENGINE_OPTION = re.compile(r"(?:^|[-_])(?:engine|dialect|driver|type|prebuilt)[= ](\w+)$")
_CONNECTION_PARAMETER = re.compile(
    r"(?:db|database)?(?:conn(?:ection)?(?:string|url|uri|name|id)?|dsn|url|uri|engine|dialect|driver)"
    r"|(?:db|database)type|(?:data)?source(?:id|name)?"
)
# An engine that is named as an example or a comparison need not be the one in use.
_HEDGE = re.compile(
    r"\be\.g\.|\b(?:such as|for example|similar to|compatible|including|other (?:sql )?(?:databases?|engines?))\b"
    r"|sql(?:ite)?-(?:like|style)"
)


class EngineEvidence(NamedTuple):
    """What is known of the engine beyond the text of the settings and the tool's definition."""

    address_engines: frozenset[Dialect | None] = frozenset()  # with secrets and the app's variables filled in
    probed_engine: Dialect | None = None


NO_EVIDENCE = EngineEvidence()


def has_connection_parameter(tool: Tool) -> bool:
    """Whether each call can select another engine than the one that the settings name."""
    return any(_CONNECTION_PARAMETER.fullmatch(normalize_key(name)) for name in tool.parameters)


def find_address_engines(server: ServerSettings) -> frozenset[Dialect | None]:
    matches = (_SCHEME_OR_EXTENSION.search(value.lower()) for value in (*server.args, *server.env.values()))
    return frozenset(_find_engine_names(match[1] or match[2] for match in matches if match))


def find_sql_engine(server: ServerSettings, tool: Tool, evidence: EngineEvidence = NO_EVIDENCE) -> Dialect | None:
    """Return the only engine that the evidence names. A directory's or a database's name is no evidence."""
    if address_engines := evidence.address_engines or find_address_engines(server):
        return next(iter(address_engines)) if len(address_engines) == 1 else None

    arguments = [argument.lower() for argument in server.args]
    variables = {name.lower(): value.lower() for name, value in server.env.items()}
    options = [
        *arguments,
        *map(" ".join, pairwise(arguments)),
        *map("=".join, variables.items()),
    ]
    engines = _find_engine_names(
        [
            identify_package(server) or "",
            *filter(_CONNECTION_VARIABLE.fullmatch, variables),
            *(match[1] for match in map(_ENGINE_OPTION.search, options) if match),
        ]
    )
    definition = " ".join((tool.name, tool.description, *map(get_description, tool.parameters.values()))).lower()
    described = _find_engine_names([definition])
    if len(described) == 1 and not _HEDGE.search(definition):
        engines |= described
    return engines.pop() if len(engines) == 1 else None


def _find_engine_names(texts: Iterable[str]) -> set[Dialect | None]:
    """None in the result stands for an engine that has no list of functions."""
    text = " ".join(texts)
    return {engine for engine, pattern in _ENGINE_NAMES.items() if pattern.search(text)}

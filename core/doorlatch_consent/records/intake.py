"""Accepts consent records. Records are committed in batches, and each is acknowledged only after its commit."""

import asyncio
import time
from collections import Counter
from dataclasses import dataclass
from ipaddress import IPv6Address, ip_address
from typing import Annotated, Any

import msgspec
from sqlalchemy import Table
from sqlalchemy.dialects import postgresql, sqlite

from doorlatch_consent import clock
from doorlatch_consent.banner import releases
from doorlatch_consent.constants import OPTIONAL_CATEGORIES, OptionalCategory
from doorlatch_consent.hosts import is_site_host
from doorlatch_consent.lookup import get_site_hosts
from doorlatch_consent.records import cutoff
from doorlatch_consent.store.operations import ConsentRecord, DailyTotal
from doorlatch_consent.store.workspace import ConsentWorkspace, StoreUnavailableError
from doorlatch_core.base.errors import DoorlatchError
from doorlatch_core.net.addresses import AddressScope, classify_address

MAX_RECORD_BYTES = 1024
MAX_BATCH_SIZE = 500
MAX_PENDING_RECORDS = 20_000
RULES_CACHE_SECONDS = 5

RecordValues = dict[str, Any]


class RecordRejectedError(DoorlatchError):
    """A consent record was rejected with the HTTP status `status`."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class RecordSubmission(msgspec.Struct, forbid_unknown_fields=True):
    """The JSON body that the banner posts for one visitor's choice."""

    id: Annotated[str, msgspec.Meta(pattern="^[0-9a-f]{32}$", max_length=32)]
    version: int
    choices: dict[OptionalCategory, bool]


@dataclass(frozen=True)
class _SiteRules:
    hosts: frozenset[str]
    categories: dict[int, set[str]]  # of each version that visitors were ever shown
    read_at: float

    def find_rejection(self, origin_host: str, submission: RecordSubmission) -> RecordRejectedError | None:
        if not self.hosts:
            return RecordRejectedError(404, "There is no such site.")
        if not is_site_host(origin_host, self.hosts):
            return RecordRejectedError(
                403, "Records are taken only from the site's own domains. Add this one with update_site."
            )
        if self.categories.get(submission.version) != submission.choices.keys():
            return RecordRejectedError(400, "No published version of the banner has that number and those categories.")
        return None


class _PerMinuteLimiter:
    """A fixed-window rate limiter. Its keys, which include IP addresses, stay in memory and are dropped each minute."""

    def __init__(self, name: str, limit: int) -> None:
        self._name, self._limit, self._minute = name, limit, 0
        self._counts: Counter[str] = Counter()

    def count_request(self, key: str) -> None:
        if (minute := int(clock.now() // 60)) != self._minute:
            self._minute, self._counts = minute, Counter()
        self._counts[key] += 1
        if self._counts[key] > self._limit:
            raise RecordRejectedError(
                429, f"That is over the limit {self._name} ({self._limit}). Try again in a minute."
            )


def _identify_sender(address: str) -> tuple[str, bool]:
    """Return the rate-limit key of `address`, and whether it is public. An IPv6 address counts by its /64 prefix."""
    try:
        parsed = ip_address(address)
    except ValueError:  # a proxy passed on something else
        return address, True
    if isinstance(parsed, IPv6Address) and not parsed.ipv4_mapped:
        address = parsed.packed[:8].hex()
    return address, classify_address(parsed) is AddressScope.PUBLIC


class RecordIntake:
    """Validates and rate-limits consent records, and commits them in batches."""

    def __init__(self, workspace: ConsentWorkspace) -> None:
        self._workspace, limits = workspace, workspace.settings.limits
        self._address_limiter = _PerMinuteLimiter("records_per_minute_per_address", limits.records_per_address)
        self._counts_every_address = limits.records_per_minute_per_address is not None
        self._site_limiter = _PerMinuteLimiter("records_per_minute_per_site", limits.records_per_minute_per_site)
        self._rules: dict[str, _SiteRules] = {}
        self._rules_lock = asyncio.Lock()
        self._pending_records: list[tuple[RecordValues, asyncio.Future[Exception | None]]] = []
        self._writer_task: asyncio.Task[None] | None = None

    async def accept_record(self, site_id: str, origin_host: str, address: str, body: bytes) -> None:
        """Return once the record is durable. Raise RecordRejectedError or StoreUnavailableError."""
        arrived_at = time.monotonic()
        sender, is_public = _identify_sender(address)
        if is_public or self._counts_every_address:
            self._address_limiter.count_request(sender)
        try:
            submission = msgspec.json.decode(body, type=RecordSubmission)
        except ValueError:
            raise RecordRejectedError(
                400, "A record is JSON with id (32 hex digits), version and choices, and no more."
            ) from None
        # Cached rules may accept a record, but it is rejected only after they are read again.
        rules = await self._get_rules(site_id, since=arrived_at - RULES_CACHE_SECONDS)
        if rules.find_rejection(origin_host, submission):
            rules = await self._get_rules(site_id, since=arrived_at)
        if rejection := rules.find_rejection(origin_host, submission):
            raise rejection
        self._site_limiter.count_request(site_id)
        granted, refused = (
            " ".join(name for name in OPTIONAL_CATEGORIES if submission.choices.get(name) is is_granted)
            for is_granted in (True, False)
        )
        await self._commit_record(
            {
                "id": submission.id,
                "site_id": site_id,
                "version": submission.version,
                "granted": granted,
                "refused": refused,
            }
        )

    async def _get_rules(self, site_id: str, since: float) -> _SiteRules:
        if (rules := self._rules.get(site_id)) and rules.read_at > since:
            return rules
        async with self._rules_lock:
            if not (rules := self._rules.get(site_id)) or rules.read_at <= since:
                rules = await asyncio.to_thread(self._read_rules, site_id)
                if rules.hosts:
                    self._rules[site_id] = rules
            return rules

    def _read_rules(self, site_id: str) -> _SiteRules:
        started_at = time.monotonic()
        with self._workspace.begin_read() as session:
            return _SiteRules(
                get_site_hosts(session, site_id),
                releases.get_offered_categories(session, site_id, "production"),
                started_at,
            )

    async def _commit_record(self, row: RecordValues) -> None:
        if len(self._pending_records) >= MAX_PENDING_RECORDS:
            raise StoreUnavailableError("The database is not keeping up. Try again later.")
        outcome: asyncio.Future[Exception | None] = asyncio.get_running_loop().create_future()
        self._pending_records.append((row, outcome))
        if self._writer_task is None or self._writer_task.done():
            self._writer_task = asyncio.create_task(self._write_batches())
        if error := await asyncio.shield(outcome):
            raise error

    async def _write_batches(self) -> None:
        while batch := self._pending_records[:MAX_BATCH_SIZE]:
            del self._pending_records[:MAX_BATCH_SIZE]
            failure, now = None, clock.now()
            try:
                await asyncio.to_thread(store_records, self._workspace, [row | {"at": now} for row, _ in batch])
            except Exception as error:
                failure = error
            for _, outcome in batch:
                outcome.set_result(failure)


def store_records(workspace: ConsentWorkspace, rows: list[RecordValues]) -> None:
    """Insert records and update their daily totals in one transaction. A duplicate id is not counted twice."""
    records, totals = ConsentRecord.__table__, DailyTotal.__table__
    assert isinstance(records, Table) and isinstance(totals, Table)
    with workspace.connect(writes=True) as connection:
        cutoff_time = cutoff.lock_cutoff(connection)
        by_id = {row["id"]: row | {"at": cutoff.clamp_timestamp(cutoff_time, row["at"])} for row in reversed(rows)}
        # Insert in id order, so that two instances cannot deadlock.
        unique = dict(sorted(by_id.items()))
        insert: Any = postgresql.insert if connection.dialect.name == "postgresql" else sqlite.insert
        statement = insert(records).on_conflict_do_nothing().returning(records.c.id)
        added = connection.scalars(statement, [*unique.values()]).all()
        late_ids = [record_id for record_id in added if unique[record_id]["at"] < cutoff_time]
        cutoff.assign_positions(connection, cutoff_time, late_ids)
        counts = Counter(
            (row["site_id"], clock.to_datetime(row["at"]).date(), row["version"], row["granted"], row["refused"])
            for row in map(unique.__getitem__, added)
        )
        if counts:
            upsert, key = insert(totals), totals.primary_key.columns.keys()
            upsert = upsert.on_conflict_do_update(
                index_elements=key, set_={"total": totals.c.total + upsert.excluded.total}
            )
            sums = [dict(zip(key, group, strict=True), total=total) for group, total in sorted(counts.items())]
            connection.execute(upsert.returning(totals.c.total), sums)  # RETURNING makes it one statement
        connection.commit()

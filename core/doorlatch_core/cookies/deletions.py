"""What the headers that delete cookies really delete (RFC 6265bis, section 5.7, step 23)."""

from bisect import insort
from collections.abc import Iterable

from doorlatch_core.cookies.observation import CookieObservation
from doorlatch_core.cookies.storage import CookieRejection

_REFUSALS = frozenset(CookieRejection)


def mark_deleted_cookies(observations: list[CookieObservation]) -> None:
    """Mark as deleted every header of a cookie that a later header deletes for good."""
    accepted = _filter_by_deleted_names(observation for observation in observations if _is_accepted(observation))
    last = {_get_storage_key(observation): observation for observation in accepted}
    for observation in accepted:
        if last[_get_storage_key(observation)].deleted:
            observation.deleted = True


def mark_missed_deletions(observations: list[CookieObservation]) -> None:
    """A deletion misses if browsers drop it, or if a cookie of its name, set before it, outlives every deletion."""
    headers = _filter_by_deleted_names(observation for observation in observations if observation.header)
    last_change = {
        _get_storage_key(observation): index for index, observation in enumerate(headers) if _is_accepted(observation)
    }
    oldest_survivor: dict[str, int] = {}
    for index in sorted(last_change.values()):
        if not headers[index].deleted:
            oldest_survivor.setdefault(headers[index].name, index)
    live = set()
    for index, observation in enumerate(headers):
        if not observation.deleted:
            live.add(_get_storage_key(observation))
        elif not _is_accepted(observation) or (
            _get_storage_key(observation) not in live and oldest_survivor.get(observation.name, index) < index
        ):
            insort(observation.warnings, "deletion-missed")


def _filter_by_deleted_names(observations: Iterable[CookieObservation]) -> list[CookieObservation]:
    candidates = list(observations)
    names = {observation.name for observation in candidates if observation.deleted}
    return [observation for observation in candidates if observation.name in names]


def _get_storage_key(observation: CookieObservation) -> tuple[object, ...]:
    """A header replaces or deletes only the cookie that has all of these in common with it."""
    return (
        observation.name,
        observation.domain,
        observation.host_only,
        observation.path,
        "partitioned" in observation.warnings,
    )


def _is_accepted(observation: CookieObservation) -> bool:
    return _REFUSALS.isdisjoint(observation.warnings)

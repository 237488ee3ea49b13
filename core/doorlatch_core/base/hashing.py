"""Digests of JSON values that do not depend on whitespace or key order."""

from hashlib import sha256

from doorlatch_core.base.codec import dump_json


def compute_digest(value: object) -> str:
    return sha256(dump_json(value, sort_keys=True, separators=(",", ":")).encode()).hexdigest()

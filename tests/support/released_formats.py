"""Install the stores of tests/released_formats in the scratch home."""

import json
import shutil
from pathlib import Path

import msgspec

from doorlatch_core.base import directories

FIXTURES = Path(__file__).resolve().parents[1] / "released_formats"
FIXTURE_HOME = "/tmp/example-home"


def install_fixture(name):
    """Copy fixture `name` to DOORLATCH_HOME, and return the values that the release read from it."""
    destination = Path(directories.get_home_directory())
    shutil.copytree(FIXTURES / name / "doorlatch", destination, dirs_exist_ok=True)
    for path in (destination, *destination.rglob("*")):
        path.chmod(0o700 if path.is_dir() else 0o600)
    return json.loads((FIXTURES / name / "expected.json").read_bytes())


def assert_preserved(actual, expected):
    """`actual` may have fields that the release lacked, but it has every value of `expected`."""
    assert _select_fields(msgspec.json.decode(msgspec.json.encode(actual)), expected) == expected


def _select_fields(actual, expected):
    if isinstance(actual, dict) and isinstance(expected, dict):
        return {key: _select_fields(actual[key], expected[key]) for key in expected if key in actual}
    if isinstance(actual, list) and isinstance(expected, list) and len(actual) == len(expected):
        return list(map(_select_fields, actual, expected, strict=True))
    return actual

"""pyproject.toml declares every distribution that is imported directly, and the lock files pin them with hashes."""

import ast
import re
import sys
import tomllib
from importlib import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
SCRIPTS = {*ROOT.glob("packaging/*.py"), *ROOT.glob("docs/*.py")}  # these import their siblings by name
LOCK_ENTRY = re.compile(r"^([\w-]+)==(\S+)(?: ; [^\\\n]+)?(?: \\\n    --hash=sha256:[0-9a-f]{64})+\n", re.MULTILINE)


def get_declared_names(*extras):
    requirements = [*PROJECT["dependencies"]]
    for extra in extras:
        requirements += PROJECT["optional-dependencies"][extra]
    return {canonicalize_name(Requirement(requirement).name) for requirement in requirements}


def iterate_top_level_imports(path):
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield node.module.partition(".")[0]


def find_undeclared_imports(paths, declared_names):
    """Return (module, path) for each third-party module in `paths` that none of `declared_names` provides."""
    providers = metadata.packages_distributions()
    undeclared = set()
    for path in paths:
        for module in set(iterate_top_level_imports(path)) - sys.stdlib_module_names:
            if module == "tests" or module.startswith("doorlatch_") or path.with_name(f"{module}.py") in SCRIPTS:
                continue
            # A distribution for another platform is not installed, so its name is derived from the module's.
            default_name = "pywin32" if module.startswith(("win32", "pywintypes")) else module
            if declared_names.isdisjoint(map(canonicalize_name, providers.get(module, [default_name]))):
                undeclared.add((module, path))
    return undeclared


def read_locked_versions(file_name):
    text = (ROOT / file_name).read_text(encoding="utf-8")
    assert LOCK_ENTRY.sub("", text) == "", "a lock file may contain only pinned versions with hashes"
    return dict(LOCK_ENTRY.findall(text))


def test_every_runtime_import_is_a_declared_dependency():
    paths = list(ROOT.glob("*/doorlatch_*/**/*.py"))
    assert len(paths) > 100
    assert not find_undeclared_imports(paths, get_declared_names())


def test_every_development_import_is_declared():
    paths = [*ROOT.glob("tests/**/*.py"), *SCRIPTS]
    assert not find_undeclared_imports(paths, get_declared_names("dev"))


def test_a_lazy_import_of_a_transitive_dependency_is_reported(tmp_path):
    path = tmp_path / "example.py"
    path.write_text("import json, httpx\ndef connect():\n    from h11 import Connection\n")
    assert find_undeclared_imports([path], {"httpx"}) == {("h11", path)}


@pytest.mark.parametrize(
    ("file_name", "extras"), [("requirements.lock", ["build", "dev"]), ("requirements-runtime.lock", ["build"])]
)
def test_every_declared_dependency_is_locked_with_hashes(file_name, extras):
    assert not get_declared_names(*extras) - read_locked_versions(file_name).keys()


def test_the_lock_files_pin_the_same_versions():
    assert (
        read_locked_versions("requirements-runtime.lock").items() <= read_locked_versions("requirements.lock").items()
    )

"""A pytest plugin that marks integration tests and implements `--quick` and `--no-skips`."""

import gc
import inspect
import re
import sys
from functools import cache
from pathlib import Path
from types import CodeType

import pytest
from hypothesis import settings

# A test that refers to one of these names, directly or through a fixture or a helper, is an integration test.
INTEGRATION_NAMES = {
    *("subprocess", "executable", "StdioServerParameters", "open_daemon"),  # another process
    *("find_browser", "sync_playwright", "async_playwright"),  # a browser
    "ConsentWorkspace",  # a database with its migrations
    "apply_plan",  # app set-up, with its vault, journal and backups on disk
    "record_numbered_calls",  # a large history on disk
    "SHARED",  # the optional data directory
}
INTEGRATION_DIRECTORIES = {
    Path(__file__).resolve().parents[1] / name for name in ("end_to_end", "packaging", "released_formats")
}
# What no installation can supply: another operating system, data outside the repository, or a kernel feature.
EXPECTED_SKIP_REASON = re.compile(r"Windows|Wine|macOS|optional data directory|the kernel does not allow|O_TMPFILE")


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="omit integration tests, and generate fewer examples")
    parser.addoption("--no-skips", action="store_true", help="fail a test that lacks a tool, instead of skipping it")


def pytest_configure(config):
    config.addinivalue_line(
        "markers", "integration: uses another process or a whole on-disk store; applied automatically"
    )
    if config.getoption("quick"):
        config.option.markexpr = "not integration"
        settings.register_profile("quick", settings.default, max_examples=10)
        settings.load_profile("quick")


def pytest_ignore_collect(collection_path, config):
    return True if config.getoption("quick") and collection_path in INTEGRATION_DIRECTORIES else None


def pytest_collection_finish():
    gc.freeze()  # otherwise every full collection traverses all the imported modules


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        fixtures = [definitions[-1].func for definitions in item._fixtureinfo.name2fixturedefs.values()]
        if INTEGRATION_DIRECTORIES.intersection(item.path.parents) or any(
            map(uses_integration_name, (item.function, *fixtures))
        ):
            item.add_marker("integration")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    return fail_unexpected_skip((yield), item.config)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return fail_unexpected_skip((yield), collector.config)


def fail_unexpected_skip(report, config):
    if config.getoption("no_skips") and report.skipped and not hasattr(report, "wasxfail"):
        _path, _line, reason = report.longrepr
        if not EXPECTED_SKIP_REASON.search(reason):
            report.outcome, report.longrepr = "failed", f"--no-skips forbids this skip. {reason}"
    return report


@cache
def uses_integration_name(function):
    """Return whether `function`, or test code that it refers to by a global name, uses one of `INTEGRATION_NAMES`."""
    pending, visited = [function], set()
    while pending:
        value = pending.pop()
        if not (inspect.isfunction(value) or inspect.isclass(value)) or value in visited:
            continue
        visited.add(value)
        if not value.__module__.startswith("tests."):
            continue
        if inspect.isclass(value):
            pending += [*vars(value).values(), *value.__bases__]
            continue
        names = set(iter_names(inspect.unwrap(value).__code__))
        if names & INTEGRATION_NAMES:
            return True
        pending += map(vars(sys.modules[value.__module__]).get, names)
    return False


def iter_names(code):
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from iter_names(constant)

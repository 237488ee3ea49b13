"""The suite's only polling loop."""

import ast
import asyncio
import inspect
import linecache
import time
from contextlib import suppress

TIMEOUT_SECONDS = 40
POLL_INTERVAL_SECONDS = 0.02
MAX_REPORTED_CHARACTERS = 2000


def wait_until(condition, timeout_seconds=TIMEOUT_SECONDS, *, describe=None, sleep=time.sleep):
    """Call `condition` until its result is true, and return that result.

    After `timeout_seconds`, raise an AssertionError with the last result and the text that `describe` returns. A lambda
    is evaluated once more, to report the operands of its comparisons. Qt tests pass a `sleep` that processes events.
    """
    __tracebackhide__ = True
    deadline = time.monotonic() + timeout_seconds
    while not (result := condition()):
        if time.monotonic() >= deadline:
            raise AssertionError(_format_timeout(condition, result, timeout_seconds, describe))
        sleep(POLL_INTERVAL_SECONDS)
    return result


async def wait_until_async(condition, timeout_seconds=TIMEOUT_SECONDS, *, describe=None):
    """`wait_until` for a coroutine: the event loop keeps running, and `condition` may return an awaitable."""
    __tracebackhide__ = True
    deadline = time.monotonic() + timeout_seconds
    while True:
        result = condition()
        if result := await result if inspect.isawaitable(result) else result:
            return result
        if time.monotonic() >= deadline:
            raise AssertionError(_format_timeout(condition, result, timeout_seconds, describe))
        await asyncio.sleep(POLL_INTERVAL_SECONDS)


def _format_timeout(condition, result, timeout_seconds, describe):
    node = _find_lambda(condition)
    source = ast.unparse(node.body) if node else getattr(condition, "__qualname__", repr(condition))
    values = {"last result": result} | (_evaluate_operands(condition, node) if node else {})
    lines = [f"  {name} = {repr(value)[:MAX_REPORTED_CHARACTERS]}" for name, value in values.items()]
    return "\n".join([f"Timed out after {timeout_seconds} s: {source}", *lines, *([describe()] if describe else [])])


def _find_lambda(function):
    """Return the syntax node of `function`, or None unless it is a lambda whose source is available."""
    if getattr(function, "__name__", "") != "<lambda>":
        return None
    code = function.__code__
    starts = [(line, column) for line, _, column, end_column in code.co_positions() if end_column]
    candidates = [
        node
        for node in ast.walk(ast.parse("".join(linecache.getlines(code.co_filename))))
        if isinstance(node, ast.Lambda)
        and node.lineno == code.co_firstlineno
        and all((node.lineno, node.col_offset) <= start < (node.end_lineno, node.end_col_offset) for start in starts)
    ]
    return candidates[-1] if candidates else None  # `ast.walk` is breadth-first, so the last is the innermost


def _evaluate_operands(function, node):
    """Evaluate the lambda `node` in the scope of `function`, and map the source of each operand to its value."""
    values = {}

    def record_operand(source, value):
        values[source] = value
        return value

    def wrap_operand(operand):
        if operand not in sources:
            return operand
        return ast.Call(ast.Name("record_operand"), [ast.Constant(sources[operand]), operand])

    sources = {
        operand: ast.unparse(operand)
        for parent in ast.walk(node.body)
        if isinstance(parent, (ast.Compare, ast.BoolOp, ast.UnaryOp))
        for operand in ast.iter_child_nodes(parent)
        if isinstance(operand, ast.expr) and not isinstance(operand, (ast.Constant, ast.Compare))
    }

    class OperandWrapper(ast.NodeTransformer):
        def visit(self, child):
            return wrap_operand(self.generic_visit(child))

    with suppress(Exception):  # the timeout is the failure to report
        expression = ast.fix_missing_locations(ast.Expression(OperandWrapper().visit(node.body)))
        closure = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
        defaults = {name: parameter.default for name, parameter in inspect.signature(function).parameters.items()}
        scope = function.__globals__ | {name: cell.cell_contents for name, cell in closure} | defaults
        result = eval(compile(expression, "<wait_until>", "eval"), scope | {"record_operand": record_operand})
        if inspect.iscoroutine(result):
            result.close()
    return values

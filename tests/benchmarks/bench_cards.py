"""Measure the time to mask secrets, escape text, build cards and compute diffs."""

import base64
import random
import sysconfig
import timeit
from functools import partial
from pathlib import Path

from doorlatch_core.base.display_text import escape_invisible
from doorlatch_core.cards.describe import describe_call, summarize_call
from doorlatch_core.cards.diff import compute_diff
from doorlatch_core.secrets.masking import mask_value
from doorlatch_core.settings.model import ServerSettings
from doorlatch_core.tool import Tool

TEXT_SIZE = 5_000_000


def report_timing(label, function, call_count=1):
    seconds = min(timeit.repeat(function, number=call_count, repeat=5)) / call_count
    print(f"{label:44}{seconds * 1000:10.4f} ms")


def prepare_card_builder(tool_name, arguments):
    tool = Tool({"name": tool_name, "inputSchema": {"properties": {key: {} for key in arguments}}})
    return partial(describe_call, "Claude", "files", ServerSettings(command="server"), tool, arguments)


def main():
    stdlib_paths = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    source_code = ("".join(path.read_text(encoding="utf-8") for path in stdlib_paths) * 2)[:TEXT_SIZE]
    texts = {
        "prose": ("We look forward to working with you, and will write again next week.\n" * (TEXT_SIZE // 60))[
            :TEXT_SIZE
        ],
        "source code": source_code,
        "base64": base64.b64encode(random.Random(1).randbytes(TEXT_SIZE * 3 // 4)).decode(),
        "Hebrew": "שלום עולם, מה שלומך היום\n" * (TEXT_SIZE // 44),
    }
    report_timing("mask, small call", partial(mask_value, {"text": "hello 12"}), 20_000)
    report_timing("call summary", partial(summarize_call, "Claude", "files", "read_file", {"path": "/a/b/c.txt"}), 500)
    report_timing(
        "card, small call", prepare_card_builder("write_file", {"path": "/a/b/c.txt", "content": "Hello"}), 100
    )
    report_timing(
        "card, SQL", prepare_card_builder("query", {"sql": "DELETE FROM orders WHERE created < '2020-01-01'"}), 10
    )
    report_timing(
        "card, 200 fields", prepare_card_builder("update_record", {f"field_{n}": f"value {n}" for n in range(200)})
    )
    report_timing(
        "card, 50,000 small objects",
        prepare_card_builder("add_rows", {"rows": [{"id": n, "a": "b c"} for n in range(50_000)]}),
    )
    for kind, text in texts.items():
        report_timing(f"mask, 5 MB of {kind}", partial(mask_value, text))
        report_timing(f"escape, 5 MB of {kind}", partial(escape_invisible, text))
        report_timing(
            f"card, 5 MB of {kind}", prepare_card_builder("write_file", {"path": "/a/b/c.txt", "content": text})
        )
    report_timing(
        "diff, 5 MB of source code", partial(compute_diff, source_code, source_code.replace("import os", "import sys"))
    )


if __name__ == "__main__":
    main()

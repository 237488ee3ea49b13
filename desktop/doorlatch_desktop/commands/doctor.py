"""`doorlatch doctor`: report problems and their remediation, without changing anything."""

import argparse

from doorlatch_core.base.i18n import _, ngettext

LEVEL_LABELS = {"ok": _("ok"), "note": _("note"), "problem": _("PROBLEM")}


def main(argv: list[str]) -> int:
    description = _("Check Doorlatch, its servers and the AI apps. Exits with 1 if something needs mending.")
    argparse.ArgumentParser(prog="doorlatch doctor", description=description).parse_args(argv)

    from doorlatch_core.base.display_text import sanitize_line
    from doorlatch_desktop.doctor.checks import run_all_checks
    from doorlatch_desktop.terminal.console import print_text

    problem_count = 0
    for heading, findings in run_all_checks():
        print_text(heading)
        for finding in findings:
            problem_count += finding.level == "problem"
            print_text(f"  {LEVEL_LABELS[finding.level]:7} {sanitize_line(finding.text)}")
            for line in finding.log_lines:
                print_text(f"          | {sanitize_line(line, 200)}")
    summary = ngettext("{count} thing needs mending.", "{count} things need mending.", problem_count).format(
        count=problem_count
    )
    print_text("\n" + (summary if problem_count else _("Nothing needs mending.")))
    return int(problem_count > 0)

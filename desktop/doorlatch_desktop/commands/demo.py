"""`doorlatch demo`: run the whole product in a temporary directory."""

import argparse


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="doorlatch demo", description="Try Doorlatch. None of your settings change.")
    parser.add_argument(
        "--headless", action="store_true", help="answer the cards automatically, and check the outcomes"
    )
    options = parser.parse_args(argv)

    from doorlatch_desktop.demo.scenes import prepare_scenes
    from doorlatch_desktop.demo.scratch import use_scratch_home
    from doorlatch_desktop.desktop_session import has_display

    if options.headless or not has_display():
        from doorlatch_desktop.demo.headless import run_demo
    else:
        from doorlatch_desktop.demo.graphical import run_demo

    with use_scratch_home() as home, prepare_scenes(home) as (settings, scenes):
        return 0 if run_demo(settings, scenes) else 1

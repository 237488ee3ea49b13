"""The disk image. PyInstaller has signed the app: with MACOS_SIGNING_IDENTITY if that is set, and otherwise ad hoc."""

import os
import shutil
from pathlib import Path

from layout import MACHINE, PACKAGING, get_build_directory, get_bundle_directory, get_release_path, run_command

IDENTITY = os.environ.get("MACOS_SIGNING_IDENTITY")
NOTARY_PROFILE = os.environ.get("MACOS_NOTARY_PROFILE")


def build_installers() -> list[Path]:
    app, contents, target = (
        get_bundle_directory(),
        get_build_directory() / "image",
        get_release_path(f"macos-{MACHINE}.dmg"),
    )
    run_command("codesign", "--verify", "--deep", "--strict", app)  # PyInstaller only warns if it could not sign
    if IDENTITY and NOTARY_PROFILE:  # the image's ticket stays behind when the app is dragged out of it
        archive = get_build_directory() / "Doorlatch.zip"
        run_command("ditto", "-c", "-k", "--keepParent", app, archive)
        _notarize_item(app, upload=archive)
    shutil.rmtree(contents, ignore_errors=True)
    run_command("ditto", app, contents / app.name)
    shutil.copy(PACKAGING / "macos" / "Remove Doorlatch.command", contents)
    (contents / "Applications").symlink_to("/Applications")
    run_command("hdiutil", "create", "-ov", "-volname", "Doorlatch", "-format", "ULFO", "-srcfolder", contents, target)
    if IDENTITY:
        run_command("codesign", "--sign", IDENTITY, "--timestamp", target)
        if NOTARY_PROFILE:
            _notarize_item(target, upload=target)
    return [target]


def _notarize_item(item: Path, upload: Path) -> None:
    keychain = ["--keychain", keychain_path] if (keychain_path := os.environ.get("MACOS_NOTARY_KEYCHAIN")) else []
    run_command("xcrun", "notarytool", "submit", upload, "--keychain-profile", NOTARY_PROFILE, *keychain, "--wait")
    run_command("xcrun", "stapler", "staple", item)  # fails unless Apple accepted it

"""Opening a page for a person, and never for a script."""

import os
import subprocess
import sys
from contextlib import suppress


def open_for_a_person(url: str) -> None:
    """Does nothing unless someone sits at this terminal, and has a desktop on this machine."""
    env = os.environ
    native = sys.platform in ("darwin", "win32")
    desktop = native or env.get("DISPLAY") or env.get("WAYLAND_DISPLAY")
    person = os.isatty(0) and os.isatty(1) and not env.get("CI")
    if not (desktop and person) or env.get("SSH_CONNECTION"):
        return
    # In a process of its own, the browser neither writes on our screen nor ends with Ctrl-C.
    # Without TERM, Python does not fall back on a text browser.
    with suppress(OSError):
        subprocess.Popen(
            [sys.executable, "-I", "-m", "webbrowser", "-t", url],
            env={name: value for name, value in env.items() if name != "TERM"},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )

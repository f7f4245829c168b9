"""Finds the `softib` program."""

import os
from importlib import metadata


def find_executable() -> str:
    """The program that the variable SOFTIB names, or else this package's own, or else the one on PATH."""
    if chosen := os.environ.get("SOFTIB"):
        return chosen
    # A virtual environment is often used without being on PATH.
    try:
        files = metadata.files("softib") or []
    except metadata.PackageNotFoundError:
        files = []
    paths = (os.path.abspath(file.locate()) for file in files if file.parts[-2:] == ("bin", "softib"))
    return next(filter(os.path.isfile, paths), "softib")

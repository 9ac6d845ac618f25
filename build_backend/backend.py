"""This build backend wraps setuptools, and adds the `.pth` file that starts the import hook.

The file is added to both ordinary wheels and editable installs.
"""

import base64
import hashlib
import zipfile
from pathlib import Path
from typing import Any

from setuptools import build_meta
from setuptools.build_meta import *  # noqa: F403

# Python reads `.pth` files in name order, so this file runs after an editable install's `.pth`.
PTH_NAME = "braintrace_eval_hook.pth"
PTH_LINE = (
    b'import os; os.environ.get("BRAINTRACE_NO_HOOK", "0") in ("", "0") and '
    b'__import__("braintrace_eval.plugins.hook", fromlist=["install"]).install()\n'
)


def _add_hook(directory: str, name: str) -> str:
    """Add the `.pth` file to a built wheel and to its RECORD, and return the wheel's name."""
    wheel = Path(directory, name)
    with zipfile.ZipFile(wheel) as archive:
        members = [(member, archive.read(member)) for member in archive.infolist()]
    checksum = base64.urlsafe_b64encode(hashlib.sha256(PTH_LINE).digest()).rstrip(b"=").decode()
    with zipfile.ZipFile(wheel, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(PTH_NAME, PTH_LINE)
        for member, content in members:
            if member.filename.endswith(".dist-info/RECORD"):
                content += f"{PTH_NAME},sha256={checksum},{len(PTH_LINE)}\n".encode()
            archive.writestr(member, content)
    return name


def build_wheel(wheel_directory: str, *args: Any, **kwargs: Any) -> str:
    return _add_hook(wheel_directory, build_meta.build_wheel(wheel_directory, *args, **kwargs))


def build_editable(wheel_directory: str, *args: Any, **kwargs: Any) -> str:
    return _add_hook(wheel_directory, build_meta.build_editable(wheel_directory, *args, **kwargs))

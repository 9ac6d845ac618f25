"""Tables as a real spreadsheet program saves them."""

import shutil
import subprocess
from pathlib import Path

import pytest


def saved_by_libreoffice(path, kind):
    program = shutil.which("soffice") or pytest.skip("LibreOffice is not on PATH")
    profile = f"-env:UserInstallation={Path('profile').absolute().as_uri()}"
    converting = ["--headless", "--convert-to", kind, "--outdir", "saved"]
    converting += ["--infilter=CSV:44,34,76"] * (Path(path).suffix == ".csv")
    subprocess.run([program, profile, *converting, path], check=True, capture_output=True)
    return Path("saved", Path(path).with_suffix(f".{kind}").name)

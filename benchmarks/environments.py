"""A virtual environment for each peer, created from its pinned requirements on first use."""

import os
import subprocess
import sys
from importlib import metadata
from pathlib import Path

from packaging.utils import canonicalize_name

HERE = Path(__file__).parent
# The stores go here too. The system's temporary folder may be in memory, where a sync is free.
FOLDER = Path(os.environ.get("BENCH_DIR") or HERE.parent / ".tools/bench").absolute()


def requirements_of(peer: str) -> Path:
    return HERE / "requirements" / f"{peer}.txt"


def pins_of(peer: str) -> dict[str, str]:
    pairs = (line.split("==") for line in requirements_of(peer).read_text().split())
    return {canonicalize_name(name): version for name, version in pairs}


def python_of(peer: str) -> Path:
    return FOLDER / peer / "bin/python"


def prepare(peer: str) -> None:
    folders = [str(folder) for folder in (FOLDER / peer).glob("lib/*/site-packages")]
    installed = {canonicalize_name(found.name): found.version for found in metadata.distributions(path=folders)}
    if pins_of(peer).items() <= installed.items():
        return
    print(f"Installing {peer} into {FOLDER / peer}", flush=True)
    subprocess.run([sys.executable, "-m", "venv", FOLDER / peer], check=True)
    options = ["--quiet", "--disable-pip-version-check", "--no-deps", "--requirement", requirements_of(peer)]
    subprocess.run([python_of(peer), "-m", "pip", "install", *options], check=True)

"""Three read tools over `corpus/`. A path is only a key into the loaded files, so no other file can be read."""

from pathlib import Path

from turnlog import NotFound, tool

CORPUS = Path(__file__).with_name("corpus")
FILES = {path.relative_to(CORPUS).as_posix(): path.read_text() for path in sorted(CORPUS.rglob("*.txt"))}


@tool(effect="read")
def list_files(folder: str = "") -> list[str]:
    """List the paths in the corpus, or in one service's folder."""
    return _paths_in(folder)


@tool(effect="read")
def search(text: str, folder: str = "") -> list[dict[str, str]]:
    """Find the lines that hold a text, in any case, in the corpus or in one service's folder."""
    lines = ((path, line.strip()) for path in _paths_in(folder) for line in FILES[path].splitlines())
    return [{"path": path, "line": line} for path, line in lines if text.casefold() in line.casefold()]


@tool(effect="read")
def read_file(path: str) -> str:
    """Read one file, by a path that list_files or search gave."""
    if path not in FILES:
        raise NotFound("There is no such file. list_files gives the paths.")
    return FILES[path]


def _paths_in(folder: str) -> list[str]:
    paths = [path for path in FILES if not folder or path.startswith(f"{folder.rstrip('/')}/")]
    if not paths:
        raise NotFound("There is no such folder. list_files gives the paths.")
    return paths

import pytest


@pytest.fixture
def folder(tmp_path):
    """Writes files into a folder of skills, and gives the configuration that names it."""

    def write(files):
        for path, content in files.items():
            (file := tmp_path / "skills" / path).parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(content if isinstance(content, bytes) else content.encode())
        return {"tools": {"skills": [str(tmp_path / "skills")]}}

    return write


@pytest.fixture
def database_url(either_database):
    return either_database

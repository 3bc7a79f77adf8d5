"""The files in web/generated/ match the server's code."""

import pytest

from tests.web.generate import GENERATORS, OPENAPI_TYPESCRIPT, WEB


@pytest.mark.parametrize("name", GENERATORS)
def test_a_generated_file_is_current(name):
    if name == "api.d.ts" and not OPENAPI_TYPESCRIPT.exists():
        pytest.skip("needs Node, and `npm ci` in web/")
    is_current = (WEB / "generated" / name).read_text() == GENERATORS[name]()
    assert is_current, f"web/generated/{name} is stale. Run: python -m tests.web.generate"

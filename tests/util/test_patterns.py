import re

import pytest

from turnlog.util.patterns import lazy_pattern


def test_a_pattern_is_compiled_on_first_use_with_its_flags():
    broken, word = lazy_pattern("("), lazy_pattern("[a-z]+", re.IGNORECASE)
    assert word.findall("Ab 1 c") == ["Ab", "c"]
    assert word.match("1 Ab", 2)[0] == "Ab"
    with pytest.raises(re.error):
        broken.search("")

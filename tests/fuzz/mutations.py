"""Strategies for nearly valid inputs, which reach much more of a parser than random bytes do."""

import copy

from hypothesis import strategies as st

EDGE_TEXTS = [
    *(
        "",
        " ",
        "*",
        "/",
        "..",
        "~no-such-user/x",
        "a\0b",
        "\ud83d",
        "\ude00",
        "\u202e",
        "é" * 300,
        "-1",
        "{}",
        "[",
        "'",
    ),
    *("${", "${env:NONE}", "${\0}", "http://[", "http://x:99999", "https://\ud83d", "[a-", "a b", "1 +", "\n"),
]
EDGE_VALUES = [None, True, False, 0, -1, 1, 0.5, 2**63, 10**400, 1e308, float("inf"), float("nan"), *EDGE_TEXTS]
EDGE_BYTES = [
    *(bytes([byte]) for byte in b"\0\n\r\t \"'\\{}[]:,=#/*-|>&!.\xff"),
    *(b"\xef\xbb\xbf", b"\xff\xfe", b"\xed\xa0\x80", b"\\ud83d", b"\\u0000", b"1e999", b"9" * 5000, b"[" * 1000),
    *(b"\n\n", b"\r\n", b"data: ", b"data: [DONE]\n\n", b"event: error\n", b"---\n", b"/*", b"\xff" * 4),
]

edge_values = st.recursive(
    st.sampled_from(EDGE_VALUES),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(EDGE_TEXTS), inner, max_size=2),
    max_leaves=3,
)


@st.composite
def mutated_bytes(draw, samples):
    """One of the samples, with a few ranges of its bytes replaced."""
    data = draw(st.sampled_from(samples))
    for _ in range(draw(st.integers(0, 4))):
        at, source = draw(st.integers(0, len(data))), draw(st.integers(0, len(data)))
        put = draw(st.sampled_from(EDGE_BYTES) | st.binary(max_size=3) | st.just(data[source : source + 40]))
        data = data[:at] + put + data[at + draw(st.sampled_from([0, 1, len(put), 20])) :]
    return data


@st.composite
def mutated_json(draw, sample, values=edge_values):
    """The sample, with a few of its values replaced, removed, or swapped for another of its own."""
    value = copy.deepcopy(sample)
    for _ in range(draw(st.integers(1, 3))):
        if not (locations := list(_locations(value))):
            break
        parent, key = locations[draw(st.integers(0, len(locations) - 1))]
        match draw(st.integers(0, 5)):
            case 0:
                del parent[key]
            case 1:
                other, other_key = locations[draw(st.integers(0, len(locations) - 1))]
                parent[key] = copy.deepcopy(other[other_key])
            case _:
                parent[key] = copy.deepcopy(draw(values))
    return value


def _locations(value):
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from _locations(value[key])

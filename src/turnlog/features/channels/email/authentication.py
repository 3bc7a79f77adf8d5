"""Reads an `Authentication-Results` header (RFC 8601), to decide whether a mail is from the domain in its `From`.

The topmost header must begin with `authserv_id`, and report a DMARC pass for that domain or its parent. If the domain
has no DMARC result, a DKIM or SPF pass for exactly that domain counts. Lower headers are never read, since a sender can
supply them.
"""

import re

_TOKEN = re.compile(r'\\.|[()";=]|\s+|[^\\()";=\s]+', re.DOTALL)


def passes(header: str, authserv_id: str, domain: str) -> bool:
    """Whether the header is the named server's, and reports that DMARC, or else DKIM or SPF, passed for the domain."""
    server, *clauses = _clauses(header.lower())
    if server[:1] != [authserv_id.lower()]:
        return False
    results = [pairs for words in clauses if (pairs := _pairs(words))]

    def passed_for(method: str, *properties: str) -> set[str]:
        passing = (pairs[1:] for pairs in results if pairs[0] == (method, "pass"))
        return {value.rpartition("@")[2] for pairs in passing for name, value in pairs if name in properties}

    match [pairs[0][1] for pairs in results if pairs[0][0] == "dmarc"]:
        case ["pass"]:
            # For a subdomain, a server may name the parent domain, whose policy it applied.
            return any(f".{domain}".endswith(f".{one}") for one in passed_for("dmarc", "header.from") if one)
        case [] | ["none"]:
            return domain in passed_for("dkim", "header.d", "header.i") | passed_for("spf", "smtp.mailfrom")
    return False


def _clauses(header: str) -> list[list[str]]:
    """The words of each clause. A sender chooses parts of comments and quoted strings, so those hold no syntax."""
    clauses, depth, is_quoted = [[""]], 0, False
    for token in _TOKEN.findall(header):
        words = clauses[-1]
        if depth or (token == "(" and not is_quoted):
            depth += {"(": 1, ")": -1}.get(token, 0)
        elif token == '"':
            is_quoted = not is_quoted
        elif is_quoted:
            words[-1] += token
        elif token == ";":
            clauses.append([""])
        elif token == "=" and words[-2:-1] != ["="]:
            words += ["=", ""]
        elif not token.isspace():
            words[-1] += token
        elif words[-1]:
            words.append("")
    return [[]] if depth or is_quoted else [[word for word in words if word] for words in clauses]


def _pairs(words: list[str]) -> list[tuple[str, str]]:
    """The names and their values. A method's name loses its version, as in `dkim/1`."""
    return [(words[n - 1].partition("/")[0], words[n + 1]) for n in range(1, len(words) - 1) if words[n] == "="]

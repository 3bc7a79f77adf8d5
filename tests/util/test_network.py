import pytest

from turnlog.util.errors import ConfigError
from turnlog.util.network import is_private, proxy_for

PROXY = "http://proxy.test:3128"


def test_each_scheme_has_its_variable_and_lower_case_wins():
    assert proxy_for("https://a.test", {"HTTPS_PROXY": PROXY}) == PROXY
    assert proxy_for("http://a.test", {"HTTPS_PROXY": PROXY}) is None
    assert proxy_for("http://a.test", {"HTTP_PROXY": "http://other.test", "http_proxy": "proxy.test:3128"}) == PROXY


@pytest.mark.parametrize("host", ["localhost", "app.localhost", "127.0.0.1", "127.8.8.8", "[::1]", "0.0.0.0"])
def test_loopback_is_never_proxied(host):
    assert proxy_for(f"https://{host}:8000/v1", {"HTTPS_PROXY": PROXY}) is None


@pytest.mark.parametrize(
    ("no_proxy", "host", "direct"),
    [
        ("*", "a.test", True),
        ("b.test, A.test", "a.test", True),
        ("a.test", "api.a.test", True),
        (".a.test", "a.test", True),
        ("*.a.test", "api.a.test", True),
        ("a.test", "nota.test", False),
        ("a.test:443", "a.test", True),
        ("a.test:8443", "a.test", False),
        ("10.0.0.0/8", "10.1.2.3", True),
        ("10.0.0.0/8", "192.0.2.1", False),
        ("10.1.2.3:8443", "10.1.2.3:8443", True),
        ("2.3", "10.1.2.3", False),
        ("fd00::443", "[fd00::443]", True),
        ("[fd00::1]:443", "[fd00::1]", True),
        (",,", "a.test", False),
    ],
)
def test_no_proxy(no_proxy, host, direct):
    assert proxy_for(f"https://{host}/v1", {"HTTPS_PROXY": PROXY, "NO_PROXY": no_proxy}) == (None if direct else PROXY)


@pytest.mark.parametrize(
    "proxy",
    ["socks5://me:hunter2@proxy.test", "http://me:hunter2@proxy.test:port", "http://", "a\\me:hunter2@b", "a..test"],
)
def test_an_unusable_proxy_is_named_without_its_password(proxy):
    with pytest.raises(ConfigError, match="HTTPS_PROXY: must be") as caught:
        proxy_for("https://a.test", {"HTTPS_PROXY": proxy})
    assert "hunter2" not in str(caught.value)


def test_private_hosts():
    assert all(map(is_private, ["localhost", "ollama", "192.168.1.9", "::1", "host.docker.internal"]))
    assert not any(map(is_private, ["api.example.com", "8.8.8.8"]))

"""The address, and TLS through a proxy on loopback that asks for a client certificate."""

import asyncio
import ssl
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tests.support.rig import until
from turnlog import ConfigError

NOWHERE = "postgresql://127.0.0.1:1/unused"


def certify(folder, name):
    """Writes NAME.pem and NAME.key."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    subject = x509.Name.from_rfc4514_string(f"CN={name}")
    draft = x509.CertificateBuilder(subject, subject, key.public_key(), 1, now - timedelta(1), now + timedelta(1))
    draft = draft.add_extension(x509.SubjectAlternativeName([x509.DNSName(name)]), critical=False)
    pem = serialization.Encoding.PEM
    (folder / f"{name}.pem").write_bytes(draft.sign(key, hashes.SHA256()).public_bytes(pem))
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    (folder / f"{name}.key").write_bytes(private)


@pytest.fixture
async def tls_address(temporal, tmp_path):
    for name in ("temporal.test", "client.test"):
        certify(tmp_path, name)
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=tmp_path / "client.test.pem")
    context.load_cert_chain(tmp_path / "temporal.test.pem", tmp_path / "temporal.test.key")
    context.verify_mode = ssl.CERT_REQUIRED
    context.set_alpn_protocols(["h2"])

    async def copy(reader, writer):
        with suppress(OSError, asyncio.CancelledError):
            while data := await reader.read(65536):
                writer.write(data)
        writer.close()

    async def pass_on(reader, writer):
        inner_reader, inner_writer = await asyncio.open_connection(*temporal.address.split(":"))
        with suppress(asyncio.CancelledError):
            await asyncio.gather(copy(reader, inner_writer), copy(inner_reader, writer))

    proxy = await asyncio.start_server(pass_on, "127.0.0.1", 0, ssl=context)
    yield f"127.0.0.1:{proxy.sockets[0].getsockname()[1]}"
    proxy.close()


async def test_turns_run_over_mutual_tls_and_wait_without_a_certificate(
    tls_address, start, postgres_store, tmp_path, caplog
):
    options = {"database_url": postgres_store, "temporal_address": tls_address}
    trusting = {"ca_file": str(tmp_path / "temporal.test.pem"), "server_name": "temporal.test"}
    refused = await start({"cluster": trusting}, **options)
    turn = await refused.say("hi")
    await until(lambda: "cannot be used, so turns wait for it" in caplog.text)
    assert await refused.status(turn) == "queued"
    known = {"cert_file": str(tmp_path / "client.test.pem"), "key_file": str(tmp_path / "client.test.key")}
    assert (await (await start({"cluster": trusting | known}, **options)).run("hi")).answer == "ok"


@pytest.mark.parametrize("part", ["connection.Client.connect", "engine.Worker"])
async def test_a_workers_startup_error_is_logged_and_retried(
    start, postgres_store, temporal, monkeypatch, caplog, part
):
    def refuse(*arguments, **options):
        raise ValueError("not like this")

    with monkeypatch.context() as broken:
        broken.setattr(f"turnlog.adapters.temporal.{part}", refuse)
        rig = await start(database_url=postgres_store, temporal_address=temporal.address)
        await until(lambda: "turns wait for it: not like this" in caplog.text)
    assert (await rig.run("hi")).answer == "ok"


@pytest.mark.parametrize(
    ("address", "url", "cluster", "message"),
    [
        ("temporal", NOWHERE, {}, "must be host:port"),
        ("http://temporal:7233", NOWHERE, {}, "must be host:port"),
        ("[::1:7233", NOWHERE, {}, "must be host:port"),
        ("temporal:٧٢٣٣", NOWHERE, {}, "must be host:port"),
        ("temporal:7233", None, {}, "needs PostgreSQL"),
        ("temporal:7233", NOWHERE, {"cert_file": "a.pem"}, "and key_file go together"),
        ("temporal:7233", NOWHERE, {"ca_file": "missing.pem"}, "cannot be read"),
        ("temporal:7233", NOWHERE, {"ca_file": __file__.replace("test_temporal_connection", "conftest")}, "not a PEM"),
        ("temporal:7233", NOWHERE, {"api_key_env": "UNSET_API_KEY"}, "is not set"),
    ],
)
def test_a_bad_setting_is_refused_before_anything_starts(build, address, url, cluster, message):
    pytest.importorskip("temporalio", reason="temporalio is not installed")
    with pytest.raises(ConfigError, match=message):
        build({"cluster": cluster}, temporal_address=address, database_url=url)


async def test_a_worker_needs_temporal(build):
    with pytest.raises(ConfigError, match="a worker needs it"):
        await build().working().__aenter__()

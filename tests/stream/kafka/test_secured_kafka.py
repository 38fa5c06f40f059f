"""TLS, logins and ACLs on the real broker."""

import asyncio
import os
import re
import shutil
from contextlib import aclosing, suppress

import pytest

from rackpulse.config.settings import Settings
from rackpulse.model import ALERTS_TOPIC, DEAD_LETTERS_TOPIC, SAMPLES_TOPIC, encode
from rackpulse.stream.feed import KafkaFeed
from rackpulse.stream.interface import Assignment, Outgoing, StreamUnavailableError
from rackpulse.stream.kafka.access import brokers_of
from rackpulse.stream.kafka.broker import Sender, calling_kafka, create_missing_topics
from rackpulse.stream.kafka.follow import follow_node
from rackpulse.stream.kafka.offsets import fetch_offset_ranges
from rackpulse.stream.kafka.refusals import find_refusal
from rackpulse.stream.kafka.stream import open_kafka_stream
from rackpulse.stream.spool.queue import Spool
from rackpulse.system.errors import RackpulseError
from tests.support.kafka_locks import PASSWORD
from tests.support.programs import REPOSITORY, wait_until
from tests.support.samples import query, sample
from tests.support.streams import assignment, take
from tools.local_kafka import free_port

pytestmark = pytest.mark.slow

WRONG = "not the password"
NO_TLS = {"kafka_tls": None, "kafka_ca_file": None}
NO_LOGIN = {"kafka_user": None, "kafka_password": None}


@pytest.fixture
def locks(_broker):
    """For tests that do not mind which topics there are."""
    _broker.start()
    return _broker.locks


async def connect(brokers):
    async with aclosing(KafkaFeed(brokers)) as feed:
        await feed.read({})


async def eventually(attempt):
    """New topics, ACLs and passwords take the broker a moment."""
    async with asyncio.timeout(60):
        while True:
            with suppress(StreamUnavailableError):
                return await attempt()
            await asyncio.sleep(0.1)


async def send(brokers, payload):
    sender = Sender(brokers, 1)
    try:
        await sender.send_in_order(SAMPLES_TOPIC, 0, [(b"n1", payload)])
    finally:
        await sender.close()


async def test_each_way_in_works(locks):
    plain = locks.settings("BOTH", kafka_sasl="PLAIN")
    for settings in [*map(locks.settings, ["BOTH", "LOGIN", "MUTUAL"]), plain]:
        await create_missing_topics(brokers_of(settings), 1)
        assert await find_refusal(brokers_of(settings)) is None


def refusals(locks):
    no_certificate = dict.fromkeys(locks.client_certificate("admin"))
    by_name = f"localhost:{locks.ports['BOTH']}"
    return [
        ("BOTH", {"kafka_password": WRONG}, "the user admin or its password is wrong for SCRAM-SHA-512"),
        ("BOTH", {"kafka_password": WRONG, "kafka_sasl": "PLAIN"}, "its password is wrong for PLAIN"),
        ("BOTH", {"kafka_user": "nobody"}, "the user nobody or its password is wrong"),
        ("BOTH", {"kafka_sasl": "SCRAM-SHA-256"}, "does not offer SCRAM-SHA-256"),
        (
            "BOTH",
            {"kafka_ca_file": locks.folder / "other-ca.pem"},
            "certificate is not trusted.*kafka_ca_file",
        ),
        ("BOTH", {"kafka_ca_file": None}, "certificate is not trusted"),
        ("BOTH", {"kafka": by_name}, "certificate is not for the name localhost"),
        ("MISNAMED", {}, "certificate is not for the name localhost"),
        ("BOTH", NO_TLS, "wants TLS"),
        ("MUTUAL", NO_TLS | no_certificate, "wants TLS"),
        ("BOTH", NO_LOGIN, "wants a login"),
        ("LOGIN", NO_LOGIN | {"kafka_sasl": None}, "wants a login"),
        ("PLAINTEXT", {"kafka_tls": True}, "has no TLS on this port"),
        ("PLAINTEXT", {"kafka_user": "admin", "kafka_password": WRONG}, "takes no login on this port"),
        ("MUTUAL", no_certificate, "wants a client certificate"),
        ("MUTUAL", locks.client_certificate("forged"), "wants a client certificate"),
    ]


async def test_each_refusal_is_named(locks, subtests):
    for listener, changes, cause in refusals(locks):
        brokers = brokers_of(locks.settings(listener, **changes))
        with subtests.test(cause):
            with pytest.raises(StreamUnavailableError, match=cause) as refusal:
                async with calling_kafka(brokers):
                    await create_missing_topics(brokers, 1)
            assert not re.search(f"\n|{WRONG}|{PASSWORD}", str(refusal.value))


async def test_every_client_names_a_wrong_password(locks):
    brokers = brokers_of(locks.settings(kafka_password=WRONG))
    for attempt in [
        send(brokers, b""),
        connect(brokers),
        open_kafka_stream(brokers, "refused", 1).__aenter__(),
        follow_node(brokers, "n1").__aenter__(),
    ]:
        with pytest.raises(StreamUnavailableError, match="its password is wrong"):
            await attempt


async def test_the_documented_acls_suffice_and_a_stranger_is_denied(broker):
    manual = (REPOSITORY / "docs/how-to/kafka-security.md").read_text()
    rules = re.findall(r"^\| `(\w+)`[^|]*\| (\w+) \| (topic|group) \| `(.+)` \|$", manual, re.MULTILINE)
    for user, *rule in rules:
        await broker.locks.allow(user, *rule)
    agent, processor, notify, top, status, stranger = (
        brokers_of(broker.locks.settings(kafka_user=user))
        for user in ("agent", "process", "notify", "top", "status", "stranger")
    )
    with pytest.raises(
        StreamUnavailableError, match=r"ACLs .* deny access: .*cannot see or create the topic"
    ):
        await send(stranger, b"")
    async with open_kafka_stream(processor, "rackpulse-acls", 1) as stream:
        await eventually(lambda: send(agent, encode(sample(0))))
        [partition] = await assignment(stream)
        stream.seek(partition, 0)
        assert await take(stream, partition, 1) == [(0, encode(sample(0)))]
        await stream.release({partition: 1})
        await stream.publish([Outgoing(topic, b"", b"1") for topic in (ALERTS_TOPIC, DEAD_LETTERS_TOPIC)])
        assert (await stream.read_dead_letters({})).payloads == [b"1"]
        assert await stream.end_offsets() == {partition: 1}
    async with aclosing(KafkaFeed(notify)) as feed:
        assert (await eventually(lambda: feed.read({}))).payloads == [b"1"]
    async with follow_node(top, "n1") as (_, samples):
        assert samples == [sample(0)]
    assert await fetch_offset_ranges(status) == {partition: range(1)}
    with pytest.raises(StreamUnavailableError, match=r"ACLs .* deny access: .*rackpulse.alerts"):
        await connect(stranger)
    with pytest.raises(RackpulseError, match="its ACLs hide it"):
        await follow_node(stranger, "n1").__aenter__()


async def test_certificates_are_replaced_under_a_running_process(locks, tmp_path, caplog):
    def install(name, *settings):
        for setting in settings:
            shutil.copy(locks.client_certificate(name)[setting], files[setting])

    files = {setting: tmp_path / setting for setting in ("kafka_cert_file", "kafka_key_file")}
    install("forged", *files)
    authorities = shutil.copy(locks.folder / "other-ca.pem", tmp_path / "ca.pem")
    brokers = brokers_of(locks.settings("MUTUAL", kafka_ca_file=authorities, **files))
    assert "certificate is not trusted" in await find_refusal(brokers)
    authorities.write_text(authorities.read_text() + (locks.folder / "ca.pem").read_text())
    assert "wants a client certificate" in await find_refusal(brokers)
    install("admin", *files)
    await create_missing_topics(brokers, 1)
    install("forged", "kafka_cert_file")
    await create_missing_topics(brokers, 1)
    assert "Keeping the former certificates" in caplog.text


async def test_a_reader_connects_again_with_a_changed_password(broker, tmp_path):
    file = tmp_path / "password"
    file.write_text(PASSWORD)
    settings = broker.locks.settings(kafka_user="changing", kafka_password=None, kafka_password_file=file)
    async with open_kafka_stream(brokers_of(settings), "changing", 1) as stream:
        [partition] = await assignment(stream)
        await broker.locks.change_password("changing", "the next one")
        async with asyncio.timeout(60):
            while await find_refusal(brokers_of(settings)) is None:
                await asyncio.sleep(0.1)
        file.write_text("the next one")
        for connection in list(stream._consumer._client._conns.values()):  # As a broker's restart would.
            connection.close()
        await broker.send([b"later"])
        stream.seek(partition, 0)
        async with asyncio.timeout(60):
            while not isinstance(polled := await stream.poll(0.1), dict) or not polled:
                if isinstance(polled, Assignment):
                    stream.seek(partition, 0)
        assert polled == {partition: [(0, b"later")]}


def test_an_agent_spools_under_a_wrong_password_and_all_is_stored_once_it_is_right(
    broker, programs, store, tmp_path
):
    file = tmp_path / "password"
    file.write_text(WRONG)
    by_variable = Settings(data=store.folder, kafka=broker.locks.settings(partitions=1))
    by_file = by_variable.with_keys(kafka_password=None, kafka_password_file=file, exclude_sources=("gpu",))
    agent = programs.rackpulse(
        "agent", "--spool", tmp_path / "spool", "--interval", 0.2, env=os.environ | by_file.as_environment()
    )
    agent.wait_for("Samples wait in the spool")
    assert "the user admin or its password is wrong" in agent.output
    file.write_bytes(f"\ufeff{PASSWORD}\r\n".encode())
    agent.wait_for("Samples reach Kafka again")
    agent.interrupt()
    processor = programs.rackpulse(
        "process", "--duration", 0, env=os.environ | by_variable.as_environment(with_kafka=True)
    )
    processor.finish()
    with Spool(tmp_path / "spool", "follower") as spool:
        assert query(store, "select count(*) from cpu") == [(spool.end_offset(),)]
    assert not re.search(f"{WRONG}|{PASSWORD}", agent.output + processor.output)


def test_of_the_children_of_up_only_the_agent_has_the_password(broker, programs, tmp_path):
    variables = broker.locks.settings().as_environment(with_kafka=True)
    up = programs.rackpulse(
        "up", "--data", tmp_path / "store", "--port", free_port(), env=os.environ | variables
    )
    up.wait_for("Dashboard:")
    wait_until(lambda: broker.kcat(SAMPLES_TOPIC, "%o\\n"))
    assert [one.cmdline()[-1] for one in up.descendants() if PASSWORD in one.environ().values()] == ["agent"]
    up.interrupt()

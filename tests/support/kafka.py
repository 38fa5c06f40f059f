import asyncio
import subprocess

from aiokafka import AIOKafkaProducer
from aiokafka.admin import AIOKafkaAdminClient, NewTopic

from rackpulse.model import ALERTS_TOPIC, DEAD_LETTERS_TOPIC, SAMPLES_TOPIC
from rackpulse.stream.kafka.access import Brokers
from tests.support.kafka_locks import Locks
from tests.support.programs import require
from tools import local_kafka

TOPICS = (SAMPLES_TOPIC, ALERTS_TOPIC, DEAD_LETTERS_TOPIC)
STRICT_TIMESTAMPS = {
    "message.timestamp.type": "CreateTime",
    "message.timestamp.before.max.ms": "1000",
    "message.timestamp.after.max.ms": "1000",
}


class Broker:
    def __init__(self, folder):
        self._folder = folder
        self.locks = Locks(folder / "tls")
        self._port = self.locks.ports["PLAINTEXT"]
        self._process = None
        self.address = f"127.0.0.1:{self._port}"
        self.access = Brokers(self.address)

    def start(self):
        if self._process is None:
            self._process = local_kafka.start(self._folder, self._port, self.locks.extras())

    def kill(self):
        if self._process:
            self._process.kill()
            self._process.wait()
            self._process = None

    def admin(self):
        return _Admin(bootstrap_servers=self.address)

    async def create_topics(self, config):
        async with self.admin() as admin:
            await admin.create_topics([NewTopic(topic, 1, 1, topic_configs=config) for topic in TOPICS])

    def delete_topics(self):
        asyncio.run(self.drop_topics())

    async def drop_topics(self):
        async with self.admin() as admin:
            while topics := [name for name in await admin.list_topics() if name.startswith("rackpulse.")]:
                await admin.delete_topics(topics)
                await asyncio.sleep(0.1)

    async def send(self, payloads, partition=0):
        async with AIOKafkaProducer(bootstrap_servers=self.address, acks="all") as producer:
            receipts = [await producer.send(SAMPLES_TOPIC, one, b"key", partition) for one in payloads]
            await asyncio.gather(*receipts)

    def kcat(self, topic, format="%s\\n"):
        """The topic's messages, as read by a client that is not ours."""
        require("kcat")
        command = ["kcat", "-C", "-b", self.address, "-t", topic, "-e", "-q", "-f", format]
        return subprocess.run(command, capture_output=True, check=True, timeout=60).stdout.splitlines()


class _Admin(AIOKafkaAdminClient):
    async def __aenter__(self):
        await self.start()
        return self

    async def __aexit__(self, *_):
        await self.close()

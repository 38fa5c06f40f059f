"""A real Kafka cluster on loopback, whose brokers can be killed."""

import asyncio
import base64
import subprocess
import uuid
from contextlib import suppress

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition
from aiokafka.admin import AIOKafkaAdminClient, NewPartitions, RecordsToDelete
from aiokafka.errors import KafkaError

from rackpulse.model import SAMPLES_TOPIC
from rackpulse.stream.kafka.broker import stop_quickly
from tests.support.programs import wait_until
from tools.local_kafka import free_port, is_listening, java_command


class Cluster:
    def __init__(self, folder, count):
        self._folder, self._running = folder, {}
        self.ports = [free_port() for _ in range(count)]
        self.address = ",".join(f"127.0.0.1:{port}" for port in self.ports)
        controllers = [f"127.0.0.1:{free_port()}" for _ in range(count)]
        cluster_id = base64.urlsafe_b64encode(uuid.uuid4().bytes).decode().rstrip("=")
        for index, port in enumerate(self.ports):
            settings = {
                "process.roles": "broker,controller",
                "node.id": index,
                "listeners": f"PLAINTEXT://127.0.0.1:{port},CONTROLLER://{controllers[index]}",
                "controller.listener.names": "CONTROLLER",
                "controller.quorum.voters": ",".join(f"{n}@{one}" for n, one in enumerate(controllers)),
                "log.dirs": folder / f"broker-{index}",
                "auto.create.topics.enable": "false",
                "offsets.topic.num.partitions": 1,
                "offsets.topic.replication.factor": count,
                # The dead are noticed sooner, so that more faults fit in a run.
                "group.initial.rebalance.delay.ms": 0,
                "group.min.session.timeout.ms": 1000,
                "broker.heartbeat.interval.ms": 500,
                "broker.session.timeout.ms": 4000,
            }
            self._properties(index).write_text("".join(f"{key}={value}\n" for key, value in settings.items()))
            arguments = ["format", f"--cluster-id={cluster_id}", f"--config={self._properties(index)}"]
            subprocess.run(
                java_command("kafka.tools.StorageTool", *arguments), check=True, capture_output=True
            )

    def start(self):
        """Those that are down, and wait until every replica is in sync."""

        def are_listening():
            for index in range(len(self.ports)):
                if index not in self._running or self._running[index].poll() is not None:
                    with (self._folder / f"broker-{index}.log").open("a") as log:
                        command = java_command("kafka.Kafka", str(self._properties(index)))
                        self._running[index] = subprocess.Popen(command, stdout=log, stderr=log)
            return all(map(is_listening, self.ports))

        async def is_whole(admin):
            topics = await admin.describe_topics()
            partitions = [partition for topic in topics for partition in topic["partitions"]]
            brokers = (await admin.describe_cluster())["brokers"]
            return all(
                len(some) == len(self.ports) for some in [brokers, *(one["isr"] for one in partitions)]
            )

        wait_until(are_listening, 240)
        self._administer(is_whole)

    def kill(self, *indexes):
        for index in indexes or list(self._running):
            broker = self._running.pop(index)
            broker.kill()
            broker.wait()

    def add_partition(self):
        async def add(admin):
            count = len(await _partitions(admin))
            return count and await admin.create_partitions({SAMPLES_TOPIC: NewPartitions(count + 1)})

        self._administer(add)

    def delete_samples_topic(self):
        self._administer(lambda admin: admin.delete_topics([SAMPLES_TOPIC]))

    def expire_samples(self):
        async def expire(admin):
            to_the_end = RecordsToDelete(-1)
            return await admin.delete_records(dict.fromkeys(await _partitions(admin), to_the_end))

        self._administer(expire)

    def send(self, payloads):
        """Gives the partition and offset of each."""

        async def send(_):
            async with AIOKafkaProducer(bootstrap_servers=self.address, acks="all") as producer:
                sent = [await producer.send_and_wait(SAMPLES_TOPIC, one, b"junk", 0) for one in payloads]
            return [(one.partition, one.offset) for one in sent]

        return self._administer(send)

    def read(self, topic):
        async def read(_):
            async with AIOKafkaConsumer(
                bootstrap_servers=self.address, auto_offset_reset="earliest"
            ) as reader:
                reader.assign([only := TopicPartition(topic, 0)])
                end, payloads = (await reader.end_offsets([only]))[only], []
                while await reader.position(only) < end:
                    payloads.append((await reader.getone()).value)
            return (payloads,)

        return self._administer(read)[0]

    def _administer(self, action):
        """Tries until the action gives something true."""

        async def attempt():
            admin = AIOKafkaAdminClient(bootstrap_servers=self.address)
            try:
                with suppress(KafkaError, OSError):
                    async with asyncio.timeout(15):
                        await admin.start()
                        return await action(admin)
            finally:
                await stop_quickly(admin.close())

        return wait_until(lambda: asyncio.run(attempt()), 240)

    def _properties(self, index):
        return self._folder / f"broker-{index}.properties"


async def _partitions(admin):
    [topic] = await admin.describe_topics([SAMPLES_TOPIC])
    return [TopicPartition(SAMPLES_TOPIC, one["partition"]) for one in topic["partitions"]]

"""Fetches a topic's id, which tells a recreated topic from an earlier one of the same name.

Ids came with version 10 of the Metadata request (Kafka 2.8), and aiokafka supports only up to version 5.
"""

from io import BytesIO

from aiokafka import AIOKafkaClient
from aiokafka.errors import for_code
from aiokafka.protocol.api import Request, RequestStruct, Response
from aiokafka.protocol.types import Boolean, CompactArray, CompactString, Int16, Int32, Schema

_TEXT = CompactString("utf-8")
_METADATA_API = 3


class _Uuid:
    @staticmethod
    def encode(value: bytes) -> bytes:
        return value

    @staticmethod
    def decode(data: BytesIO) -> bytes:
        return data.read(16)


class _TopicIdResponse(Response):  # type: ignore[misc]
    """The response up to the id of its only topic. The partitions that follow are not parsed."""

    API_KEY = _METADATA_API
    API_VERSION = 10
    SCHEMA = Schema(
        ("throttle_time_ms", Int32),
        (
            "brokers",
            CompactArray(("id", Int32), ("host", _TEXT), ("port", Int32), ("rack", _TEXT), tagged_fields=()),
        ),
        ("cluster_id", _TEXT),
        ("controller_id", Int32),
        ("topics", CompactArray(("error_code", Int16), ("name", _TEXT), ("id", _Uuid))),
    )


class _TopicIdStruct(RequestStruct):  # type: ignore[misc]
    API_KEY = _METADATA_API
    API_VERSION = 10
    RESPONSE_TYPE = _TopicIdResponse
    SCHEMA = Schema(
        ("topics", CompactArray(("id", _Uuid), ("name", _TEXT), tagged_fields=())),
        ("allow_auto_topic_creation", Boolean),
        ("include_cluster_authorized_operations", Boolean),
        ("include_topic_authorized_operations", Boolean),
        tagged_fields=(),
    )


class _TopicIdRequest(Request[_TopicIdStruct]):  # type: ignore[misc]
    API_KEY = _METADATA_API

    def __init__(self, topic: str) -> None:
        self._topic = topic

    def build(self, request_struct_class: type[_TopicIdStruct]) -> _TopicIdStruct:
        return request_struct_class([(bytes(16), self._topic)], False, False, False)


async def fetch_stream_name(client: AIOKafkaClient, topic: str) -> str:
    """Return the topic's `Partition.stream`, which is made from its id."""
    answer = await client.send(client.get_random_node(), _TopicIdRequest(topic))
    [(error_code, _, topic_id)] = answer.topics
    if error_code:
        raise for_code(error_code)(topic)
    return f"kafka-{topic_id.hex()}"

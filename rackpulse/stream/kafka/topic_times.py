"""Keeps the senders' clocks out of Kafka's record timestamps.

A broker refuses a timestamp that is too far from its own time. It also expires a segment by its newest
timestamp, so a wrong clock deletes data too early or too late. Our records therefore have no timestamp, which
every topic accepts, and our topics have the broker add one. A sample's own time is in its payload.
"""

from collections.abc import Iterable

from aiokafka import AIOKafkaClient
from aiokafka.admin.config_resource import ConfigResourceType
from aiokafka.protocol.admin import DescribeConfigsRequest
from aiokafka.protocol.api import Request, RequestStruct, Response
from aiokafka.protocol.types import Array, Boolean, Int8, Int16, Int32, Schema, String

NO_TIMESTAMP = -1
_SETTING, _BY_BROKER = "message.timestamp.type", "LogAppendTime"
BROKER_TIME_CONFIG = {_SETTING: _BY_BROKER}

_TEXT = String("utf-8")
_INCREMENTAL_ALTER_CONFIGS_API = 44
_SET_OPERATION = 0
_SET_ON_THE_TOPIC = 1


class _AlterResponse(Response):  # type: ignore[misc]
    API_KEY = _INCREMENTAL_ALTER_CONFIGS_API
    API_VERSION = 0
    SCHEMA = Schema(
        ("throttle_time_ms", Int32),
        ("responses", Array(("error_code", Int16), ("error", _TEXT), ("type", Int8), ("name", _TEXT))),
    )


class _AlterStruct(RequestStruct):  # type: ignore[misc]
    API_KEY = _INCREMENTAL_ALTER_CONFIGS_API
    API_VERSION = 0
    RESPONSE_TYPE = _AlterResponse
    _CONFIGS = Array(("name", _TEXT), ("operation", Int8), ("value", _TEXT))
    SCHEMA = Schema(
        ("resources", Array(("type", Int8), ("name", _TEXT), ("configs", _CONFIGS))),
        ("validate_only", Boolean),
    )


class _UseBrokerTimeRequest(Request[_AlterStruct]):  # type: ignore[misc]
    """IncrementalAlterConfigs. aiokafka has only AlterConfigs, which resets a topic's other settings."""

    API_KEY = _INCREMENTAL_ALTER_CONFIGS_API

    def __init__(self, topics: Iterable[str]) -> None:
        self._topics = topics

    def build(self, request_struct_class: type[_AlterStruct]) -> _AlterStruct:
        change = [(_SETTING, _SET_OPERATION, _BY_BROKER)]
        return request_struct_class([(ConfigResourceType.TOPIC, one, change) for one in self._topics], False)


async def adopt_broker_time(client: AIOKafkaClient, topics: Iterable[str]) -> None:
    """Make the broker stamp the records of existing topics, unless their settings or ACLs prevent it.

    A segment without any timestamps expires by its last write. But one that also holds stamped records
    expires by the newest of those, however many records were added later.
    """
    broker = client.get_random_node()
    question = DescribeConfigsRequest([(ConfigResourceType.TOPIC, topic, [_SETTING]) for topic in topics])
    undecided = [
        topic
        for _, _, _, topic, configs in (await client.send(broker, question)).resources
        for _, value, _, source, *_ in configs
        if value != _BY_BROKER and source != _SET_ON_THE_TOPIC
    ]
    if undecided:
        await client.send(broker, _UseBrokerTimeRequest(undecided))

"""Publishes the alerts and dead letters that a part of the processor has queued."""

from rackpulse.stream.interface import Outgoing, Stream

_BATCH_MESSAGES = 200


async def publish_queue(stream: Stream, queue: list[Outgoing]) -> None:
    """Remove each message from `queue` only once the stream has it, so that an error loses none."""
    while batch := queue[:_BATCH_MESSAGES]:
        await stream.publish(batch)
        del queue[: len(batch)]

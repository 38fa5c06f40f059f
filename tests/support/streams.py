import asyncio

from rackpulse.stream.interface import Assignment


async def assignment(stream):
    async with asyncio.timeout(60):
        while not isinstance(polled := await stream.poll(0.1), Assignment):
            assert polled == {}
    return polled.partitions


async def take(stream, partition, count):
    found = []
    async with asyncio.timeout(60):
        while len(found) < count:
            found += (await stream.poll(0.1)).get(partition, [])
    return found

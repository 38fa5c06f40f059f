import asyncio
import threading
import time

from rackpulse.system.worker import WorkerThread


def test_work_stays_on_one_thread_and_ends_before_the_context():
    threads = []

    def work(seconds):
        time.sleep(seconds)
        threads.append(threading.get_ident())

    async def main():
        async with WorkerThread() as worker:
            await asyncio.gather(worker.run(work, 0.01), worker.run(work, 0.01))
            abandoned = asyncio.create_task(worker.run(work, 0.1))
            await asyncio.sleep(0)
        assert len(threads) == 3
        await abandoned

    asyncio.run(main())
    assert len(set(threads)) == 1 and threads[0] != threading.get_ident()

"""A bad network between clients and a loopback port: it counts, throttles, delays and cuts."""

import asyncio
import socket
import threading
import time
from contextlib import suppress

from edge_sdk.mqtt.address import Broker


class Proxy:
    """Settings may be changed at any time. Each connection has the whole bandwidth, each way.

    `rewrite(upward, packet)` sees each whole MQTT packet and returns the packets to pass on in its
    place; it may raise ConnectionError to cut that connection.
    """

    def __init__(self, target_port, *, kbit_s=None, delay_s=0.0, rewrite=None):
        self.kbit_s = kbit_s
        self.delay_s = delay_s
        """One way."""
        self.rewrite = rewrite
        self.silent = False
        """Swallow everything and close nothing, as a dead cell does."""
        self.bytes_up = self.bytes_down = 0
        self.connected_at = []
        self._target_port = target_port
        self._writers = set()
        self._listener = socket.create_server(("127.0.0.1", 0), backlog=512)
        self.port = self._listener.getsockname()[1]
        self.url = f"mqtt://127.0.0.1:{self.port}"
        self.broker = Broker("127.0.0.1", self.port)
        self._started = threading.Event()
        self._thread = threading.Thread(target=lambda: asyncio.run(self._serve()), daemon=True)

    def __enter__(self):
        self._thread.start()
        self._started.wait()
        return self

    def __exit__(self, *_):
        self._loop.call_soon_threadsafe(self._stopped.set)
        self._thread.join()

    def cut(self):
        """Reset every open connection; what is on its way is lost."""
        asyncio.run_coroutine_threadsafe(self._cut(), self._loop).result()

    async def _cut(self):
        for writer in self._writers:
            writer.transport.abort()

    async def _serve(self):
        self._loop, self._stopped = asyncio.get_running_loop(), asyncio.Event()
        server = await asyncio.start_server(self._join, sock=self._listener, backlog=512)
        self._started.set()
        await self._stopped.wait()
        server.close()
        await self._cut()

    async def _join(self, client_reader, client_writer):
        self.connected_at.append(time.monotonic())
        writers, tasks = [client_writer], []
        with suppress(OSError, asyncio.CancelledError):
            broker_reader, broker_writer = await asyncio.open_connection("127.0.0.1", self._target_port)
            writers.append(broker_writer)
            self._writers.update(writers)
            for writer in writers:
                writer.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            tasks = [
                asyncio.create_task(self._carry(client_reader, broker_writer, upward=True)),
                asyncio.create_task(self._carry(broker_reader, client_writer, upward=False)),
            ]
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        for task in tasks:
            task.cancel()
        for writer in writers:
            self._writers.discard(writer)
            writer.close()

    async def _carry(self, reader, writer, upward):
        on_the_way = asyncio.Queue(maxsize=256)
        taking = asyncio.create_task(self._take(reader, on_the_way, upward))
        try:
            with suppress(OSError):
                while item := await on_the_way.get():
                    arrival, chunk = item
                    await asyncio.sleep(arrival - time.monotonic())
                    if writer.is_closing():
                        return
                    if upward:
                        self.bytes_up += len(chunk)
                    else:
                        self.bytes_down += len(chunk)
                    writer.write(chunk)
                    await writer.drain()
        finally:
            taking.cancel()

    async def _take(self, reader, on_the_way, upward):
        line_free = 0.0
        with suppress(OSError, asyncio.IncompleteReadError):
            while data := await (_read_packet(reader) if self.rewrite else reader.read(65_536)):
                if self.silent:
                    continue
                if self.rewrite:
                    data = b"".join(self.rewrite(upward, data))
                step = 1_400 if self.kbit_s else 2**20
                for start in range(0, len(data), step):
                    chunk = data[start : start + step]
                    line_free = max(line_free, time.monotonic())
                    line_free += len(chunk) * 8 / 1000 / self.kbit_s if self.kbit_s else 0
                    await on_the_way.put((line_free + self.delay_s, chunk))
        await on_the_way.put(None)


async def _read_packet(reader):
    header = await reader.readexactly(2)
    while header[-1] & 0x80:
        header += await reader.readexactly(1)
    length = sum((byte & 0x7F) << 7 * place for place, byte in enumerate(header[1:]))
    return header + await reader.readexactly(length)

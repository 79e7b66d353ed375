"""A relay that holds back all that crosses it, for kernels that have no netem.

Usage: delay.py LISTEN_HOST SERVER_HOST:PORT SECONDS. It prints where it listens.
"""

import socket
import sys
import time
from contextlib import suppress
from queue import SimpleQueue
from threading import Thread


def carry(source: socket.socket, sink: socket.socket, seconds: float) -> None:
    held: SimpleQueue[tuple[float, bytes]] = SimpleQueue()

    def take() -> None:
        with suppress(OSError):
            while data := source.recv(1 << 20):
                held.put((time.monotonic() + seconds, data))
        held.put((0, b""))

    Thread(target=take, daemon=True).start()
    sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    with suppress(OSError):
        while (item := held.get())[1]:
            if (early := item[0] - time.monotonic()) > 0:
                time.sleep(early)
            sink.sendall(item[1])
        sink.shutdown(socket.SHUT_WR)


def main(host: str, server: str, seconds: float) -> None:
    listener = socket.create_server((host, 0))
    print(f"listening on {host}:{listener.getsockname()[1]}", flush=True)
    server_host, server_port = server.rsplit(":", 1)
    while True:
        near, far = listener.accept()[0], socket.create_connection((server_host, int(server_port)))
        for ends in ((near, far), (far, near)):
            Thread(target=carry, args=(*ends, seconds), daemon=True).start()


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], float(sys.argv[3]))

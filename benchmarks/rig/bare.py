"""I/O alone: the job's requests on bare sockets, with nothing decoded, decided or published."""

import json
import socket
import struct
import sys
import time
from pathlib import Path


def main(folder):
    job = json.loads((folder / "job.json").read_text())
    links = [socket.create_connection(("127.0.0.1", port)) for port in job["ports"]]
    for link in links:
        link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    registers = 2 * job["tags"]
    reads = [
        struct.pack(">HHHBBHH", 1, 0, 6, 1, 4, at, min(124, registers - at))
        for at in range(0, registers, 124)
    ]
    write = struct.pack(">HHHBBHHB8x", 2, 0, 15, 1, 16, 100, 4, 8)
    due_s = time.monotonic()
    while True:
        for read in reads:
            for link in links:
                link.send(read)
            for link in links:
                link.recv(300)
        if job["controls"]:
            links[0].send(write)
            links[0].recv(300)
        due_s = max(due_s + job["cycle_s"], time.monotonic())
        time.sleep(max(due_s - time.monotonic(), 0))


if __name__ == "__main__":
    main(Path(sys.argv[1]))

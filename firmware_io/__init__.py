"""Modbus and line instruments on non-blocking links. `scanner.Scanner` is the way in.

A reading: `Scanner.scan` has `ModbusLink.begin` queue the reads that are due, and `advance` sends them.
The reply goes through `Link.receive` to the `received` of `TcpLink` or `BusLink`, which decides whether to
believe it. `InputRead` keeps its bytes in a `Block`, and `Decoder.decode` turns all blocks into values.

A demand: `Scanner.write` has `OutputWrite.demand` encode it and queue it if it is new, and `advance` sends it
ahead of the reads. Its acknowledgement comes back as a reply does, and `Group.written` records it.
"""

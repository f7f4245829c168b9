"""Exchanges messages over RDS's InfiniBand transport: `echo ADDRESS`, or `ask ADDRESS PEER`."""

import os
import socket
import sys

AF_RDS, SOL_RDS, SO_RDS_TRANSPORT, RDS_TRANS_IB = 21, 276, 8, 0
PORT = 4000
# Around the size of a fragment, and of many.
SIZES = [1, 4095, 4096, 4097, 20_000, 100_000] * 8

role, own, *peer = sys.argv[1:]
with socket.socket(AF_RDS, socket.SOCK_SEQPACKET) as rds:
    rds.setsockopt(SOL_RDS, SO_RDS_TRANSPORT, RDS_TRANS_IB)
    rds.bind((socket.gethostbyname(own), PORT))
    print("bound", flush=True)
    for size in SIZES:
        if role == "echo":
            rds.sendto(*rds.recvfrom(size + 1))
        else:
            message = os.urandom(size)
            rds.sendto(message, (socket.gethostbyname(peer[0]), PORT))
            assert rds.recv(size + 1) == message, f"a message of {size} bytes came back changed"
print(sum(SIZES))

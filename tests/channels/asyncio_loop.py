"""asyncio_loop.py ROUNDS KIND... waits for the events of c/rig.h with asyncio."""

import asyncio
import ctypes
import sys

library = ctypes.CDLL("librig.so")
library.rig_open.restype = ctypes.c_void_p
library.rig_is_done.restype = ctypes.c_bool


async def follow(kind: str, rounds: int) -> None:
    rig = ctypes.c_void_p(library.rig_open(kind.encode(), False))
    descriptor: int = library.rig_fd(rig)
    done = asyncio.Event()

    def take_events() -> None:
        while library.rig_take(rig) == 0:
            pass
        if library.rig_is_done(rig):
            done.set()

    loop = asyncio.get_running_loop()
    loop.add_reader(descriptor, take_events)
    library.rig_start(rig, rounds, 1)
    await done.wait()
    loop.remove_reader(descriptor)
    library.rig_close(rig)


if __name__ == "__main__":
    for name in sys.argv[2:]:
        asyncio.run(follow(name, int(sys.argv[1])))

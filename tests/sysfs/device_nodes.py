"""Checks that every way to ask for a device node's number gives that of sysfs."""

import ctypes
import errno
import os
import stat
import subprocess
from pathlib import Path

FOLDER = "/dev/infiniband"
CLASSES = dict(uverbs="infiniband_verbs", umad="infiniband_mad", issm="infiniband_mad", rdma_cm="misc")


def identity(status: os.stat_result) -> tuple[bool, int, int, int]:
    return stat.S_ISCHR(status.st_mode), status.st_rdev, status.st_dev, status.st_ino


def check(name: str) -> str:
    path, member = f"{FOLDER}/{name}", Path("/sys/class", CLASSES[name.rstrip("0123456789")], name)
    number = (member / "dev").read_text().strip()
    expected = identity(os.stat(path))
    assert expected[:2] == (True, os.makedev(*map(int, number.split(":")))), name

    folder, opened = os.open(FOLDER, os.O_RDONLY), os.open(path, os.O_RDWR)
    for status in os.lstat(path), os.lstat(name, dir_fd=folder), os.fstat(opened):
        assert identity(status) == expected, name
    if not name.startswith("uverbs"):
        assert identity(os.fstat(os.dup(opened))) == expected, name
    os.close(opened)
    assert os.open("/dev/null", os.O_RDWR) == opened and os.fstat(opened).st_rdev == os.makedev(1, 3)

    # coreutils asks with statx.
    assert subprocess.check_output(["stat", "-c", "%F %Hr:%Lr", path], env=os.environ | {"LC_ALL": "C"}) == (
        f"character special file {number}\n".encode()
    )
    assert os.path.samefile(f"/sys/dev/char/{number}", member)
    assert f"DEVNAME=infiniband/{name}\n" in (member / "uevent").read_text()
    try:
        raise AssertionError(os.readlink(path))
    except OSError as error:
        assert error.errno == errno.EINVAL
    return number


def check_open_context() -> None:
    verbs = ctypes.CDLL("libibverbs.so.1")
    verbs.ibv_get_device_list.restype = ctypes.POINTER(ctypes.c_void_p)
    descriptor = os.dup(0)
    os.close(descriptor)
    assert verbs.ibv_open_device(ctypes.c_void_p(verbs.ibv_get_device_list(None)[0]))
    assert identity(os.fstat(descriptor)) == identity(os.stat(f"{FOLDER}/uverbs0"))


print(*(f"{name}={check(name)}" for name in sorted(os.listdir(FOLDER))))
assert not any(entry.is_symlink() for entry in os.scandir(FOLDER))
check_open_context()

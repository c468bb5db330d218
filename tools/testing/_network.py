"""Keeps a process, and those that it starts, off every network but loopback."""

import ctypes
import fcntl
import os
import socket
import struct
from pathlib import Path

_NEW_USER, _NEW_NETWORK = 0x10000000, 0x40000000
_SET_FLAGS, _UP = 0x8914, 0x1


def keep_to_loopback() -> None:
    """Enters a new network namespace, unless only loopback exists. Call it before any thread starts."""
    if [name for _, name in socket.if_nameindex()] == ["lo"]:
        return
    user, group = os.getuid(), os.getgid()
    if ctypes.CDLL(None, use_errno=True).unshare(_NEW_NETWORK | (_NEW_USER if user else 0)):
        raise OSError(ctypes.get_errno(), "This test needs a network namespace of its own")
    if user:
        Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/uid_map").write_text(f"{user} {user} 1")
        Path("/proc/self/gid_map").write_text(f"{group} {group} 1")
    with socket.socket() as handle:
        fcntl.ioctl(handle, _SET_FLAGS, struct.pack("16sH22x", b"lo", _UP))


def free_addresses(count: int) -> list[str]:
    """Returns addresses on loopback at which nothing listens."""
    handles = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    addresses = [f"127.0.0.1:{handle.getsockname()[1]}" for handle in handles]
    for handle in handles:
        handle.close()
    return addresses

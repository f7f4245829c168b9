"""What a fabric reports."""

from dataclasses import dataclass
from typing import Optional


@dataclass(frozen=True)
class LogEntry:
    """A line of `softib log --json`."""

    time: float
    level: str
    """`event`, `failure` or `hazard`."""
    kind: str
    """A kind of hazard, or the part of softib that the line is about."""
    host: Optional[str]
    message: str

    def __str__(self) -> str:
        return f"{self.level} [{self.kind}] {self.message}"


@dataclass(frozen=True)
class PortCounters:
    """A port in `softib counters --json`."""

    node: str
    """The node's description, such as `node1 hca0` or `leaf1`."""
    kind: str
    port: int
    xmit_bytes: int
    rcv_bytes: int
    xmit_packets: int
    rcv_packets: int
    xmit_discards: int
    rcv_errors: int
    rcv_switch_relay_errors: int

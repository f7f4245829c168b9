"""Starts an InfiniBand fabric in software, runs commands on its hosts, and reads its counters and its log."""

from softib.executable import find_executable
from softib.fabric import Error, Fabric
from softib.records import LogEntry, PortCounters

__all__ = ["Error", "Fabric", "LogEntry", "PortCounters", "find_executable"]

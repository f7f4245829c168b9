"""A private fabric, driven through the `softib` program."""

import json
import os
import subprocess
import time
from dataclasses import fields
from typing import Any, Optional, Union

from softib.executable import find_executable
from softib.records import LogEntry, PortCounters

Word = Union[str, "os.PathLike[str]"]

# They name a run's fabric, and mark the processes that end with the run.
VARIABLES = ("SOFTIB_RUNTIME_DIR", "SOFTIB_FABRIC", "SOFTIB_RUN")
# The run lasts until its input closes, as it does however this process ends.
WAITING_SCRIPT = "printf '%s\\n' " + " ".join(f'"${name}"' for name in VARIABLES) + "; read -r _ || true"


class Error(Exception):
    """softib could not do what was asked."""


class Fabric:
    """It stops, with whatever still runs on its hosts, when it is closed or this process ends."""

    def __init__(self, *options: Word) -> None:
        """Takes the options of `softib run`, and returns once the subnet is up."""
        self._executable = find_executable()
        self._started: "list[subprocess.Popen[str]]" = []
        pipe = subprocess.PIPE
        words = [self._executable, "run", *options, "--", "/bin/sh", "-c", WAITING_SCRIPT]
        try:
            self._run = subprocess.Popen(words, stdin=pipe, stdout=pipe, stderr=pipe)
        except OSError as error:
            raise Error(f"cannot run {self._executable}: {error}; set SOFTIB to its path") from error
        assert self._run.stdout is not None
        lines = [self._run.stdout.readline() for _ in VARIABLES]
        if not all(lines):
            raise Error(self._run.communicate()[1].decode(errors="replace").strip())
        self._variables = {name: os.fsdecode(line[:-1]) for name, line in zip(VARIABLES, lines)}

    def __enter__(self) -> "Fabric":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        for process in self._started:
            with process:
                process.kill()
        self._started.clear()
        if self._run.returncode is None:
            # A forked child may hold the run's input open, so the script also gets a line.
            self._run.communicate(b"\n")

    def command(self, host: str, *words: Word) -> list[Word]:
        """A command line that runs `words` on a host, for use with `subprocess`."""
        return self._softib("exec", host, "--", *words)

    def run(
        self,
        host: str,
        *words: Word,
        check: bool = True,
        input: Optional[str] = None,
        timeout: Optional[float] = 60,
    ) -> "subprocess.CompletedProcess[str]":
        """Runs a command on a host to its end, and captures its standard output."""
        command, output = self.command(host, *words), subprocess.PIPE
        return subprocess.run(command, stdout=output, text=True, check=check, input=input, timeout=timeout)

    def start(self, host: str, *words: Word) -> "subprocess.Popen[str]":
        """Starts a command on a host. The child is the command itself."""
        self._started.append(subprocess.Popen(self.command(host, *words), text=True))
        return self._started[-1]

    def softib(self, *words: Word) -> str:
        """What a subcommand prints, such as `softib("link", "down", "node2")`."""
        done = subprocess.run(self._softib(*words), capture_output=True, text=True, errors="replace")
        # Status 1 reports a problem in the fabric, and the output is still the answer.
        if done.returncode not in (0, 1):
            raise Error(done.stderr.strip())
        return done.stdout

    def hosts(self) -> list[str]:
        return self.softib("hosts").splitlines()

    def counters(self) -> list[PortCounters]:
        """Those of every port that has counted anything."""
        ports = json.loads(self.softib("counters", "--json"))["ports"]
        return [PortCounters(**_pick(port, PortCounters)) for port in ports]

    def data_packets(self) -> int:
        """How many packets of verbs programs have crossed. Many programs fall back to TCP in silence."""
        return int(json.loads(self.softib("status", "--json"))["data_packets"])

    def log(self) -> list[LogEntry]:
        lines = filter(None, self.softib("log", "--json").split("\n"))
        return [LogEntry(**_pick(json.loads(line), LogEntry)) for line in lines]

    def hazards(self) -> list[LogEntry]:
        """What programs did that can go wrong on an adapter."""
        return [entry for entry in self.log() if entry.level == "hazard"]

    def wait_for_log(self, text: str, host: Optional[str] = None, timeout: float = 30) -> LogEntry:
        """The first entry that holds `text`. An rdma_cm server writes `rdma_cm listens`."""
        deadline = time.monotonic() + timeout
        while True:
            for entry in self.log():
                if text in entry.message and host in (None, entry.host):
                    return entry
            if time.monotonic() > deadline:
                raise TimeoutError(f"the log has no {text!r} after {timeout} s")
            time.sleep(0.01)

    def _softib(self, *words: Word) -> list[Word]:
        variables = (f"{name}={value}" for name, value in self._variables.items())
        # env would take a path that holds "=" for one more variable.
        return ["/usr/bin/env", *variables, "/bin/sh", "-c", 'exec "$@"', "sh", self._executable, *words]


def _pick(record: dict[str, Any], kind: "type[Union[LogEntry, PortCounters]]") -> dict[str, Any]:
    """Leaves out the keys that a later softib may add."""
    return {field.name: record.get(field.name) for field in fields(kind)}

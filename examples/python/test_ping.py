"""Run it with `softib run --require-traffic -- pytest`, or with tox."""

import subprocess
from pathlib import Path


def test_two_hosts_exchange_data() -> None:
    subprocess.run([Path(__file__).parent.parent / "ping.sh"], check=True)

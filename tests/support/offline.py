"""Runs a scenario outside pytest in a loopback-only network namespace, and counts its attempts."""

import os
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from pkgutil import resolve_name

import pytest

UNSHARE_COMMAND = ["unshare", "--net", *(["--map-root-user"] if os.geteuid() else [])]


def run_offline(scenario, *paths):
    """Run `scenario(*paths)`. Fail if it raises, connects to another host or resolves a name.

    `scenario` may return the number of attempts that are allowed.
    """
    if subprocess.run([*UNSHARE_COMMAND, "true"], capture_output=True).returncode:
        pytest.skip("this system does not let us make a network namespace")
    # Ultralytics sends nothing under pytest, which would prove nothing.
    environment = {
        name: value
        for name, value in os.environ.items()
        if name in ("PATH", "HOME", "OMP_NUM_THREADS", "GLIBC_TUNABLES")
    }
    command = [sys.executable, "-m", __name__, f"{scenario.__module__}:{scenario.__name__}", *paths]
    process = subprocess.run(
        [*UNSHARE_COMMAND, *command], env=environment, cwd=Path(__file__).parents[2], timeout=900
    )
    assert process.returncode == 0


def count_network_attempts():
    """Return the namespace's count of unroutable packets and UDP datagrams."""
    lines = [line.split() for line in Path("/proc/net/snmp").read_text().splitlines()]
    counts = {
        names[0].rstrip(":") + name: value
        for names, values in zip(lines[::2], lines[1::2], strict=True)
        for name, value in zip(names, values, strict=True)
    }
    if (ipv6_path := Path("/proc/net/snmp6")).exists():
        counts |= dict(line.split() for line in ipv6_path.read_text().splitlines())
    return sum(
        int(value)
        for name, value in counts.items()
        if name.endswith(("OutNoRoutes", "OutDatagrams"))
    )


if __name__ == "__main__":
    subprocess.run(
        ["ip", "link", "set", "lo", "up"], env={"PATH": "/usr/sbin:/sbin:/usr/bin"}, check=True
    )
    allowed_count = resolve_name(sys.argv[1])(*map(Path, sys.argv[2:])) or 0
    assert count_network_attempts() == allowed_count, (
        f"{count_network_attempts() - allowed_count} attempts to reach the network"
    )
    with suppress(OSError):
        socket.gethostbyname("name.invalid")
    assert count_network_attempts() > allowed_count, "a look-up would not have been noticed"

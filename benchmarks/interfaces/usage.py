"""Measures the CPU time and the peak resident memory of a call. It needs Linux."""

import re
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from statistics import median


@dataclass(frozen=True)
class ResourceUsage:
    """User plus system time, and the peak resident memory of the whole process."""

    cpu_seconds: float
    peak_mib: float


UsageByName = dict[str, ResourceUsage]


def read_peak_mib(pid: int | str = "self") -> float:
    """Return the peak resident memory of the process `pid`."""
    status = Path("/proc", str(pid), "status").read_text()
    return int(re.findall(r"VmHWM:\s+(\d+)", status)[0]) / 1024


def measure_calls(calls: Iterable[Callable[[], object]]) -> ResourceUsage:
    """Run `calls` in this process, and return their median CPU time and their peak memory."""
    # Writing 5 resets the peak to the current resident size; see proc_pid_clear_refs(5).
    Path("/proc/self/clear_refs").write_text("5")
    durations_s = []
    for call in calls:
        start_time = time.process_time()
        call()
        durations_s.append(time.process_time() - start_time)
    return ResourceUsage(median(durations_s), read_peak_mib())

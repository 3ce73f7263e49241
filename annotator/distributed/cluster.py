"""Runs jobs on a Ray cluster whose nodes all mount the workspace at the same path."""

import logging
import os
import socket
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from importlib.util import find_spec

from learners.errors import UserError
from learners.inference.device import CPU_COUNT, get_device_name, set_device

MAX_RETRY_COUNT = 10
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class RayCluster:
    """A Ray cluster, or the local process if there is none.

    Attributes:
        address: The head node's HOST:PORT. Empty for no cluster.
        token: The secret that nodes and clients authenticate with.
    """

    address: str = ""
    token: str = field(default="", repr=False)

    @property
    def head_address(self) -> tuple[str, int]:
        host, _, port = self.address.rpartition(":")
        return host, int(port)

    def map[Item, Result](
        self, function: Callable[[Item], Result], items: Sequence[Item], *, use_gpu: bool = False
    ) -> Iterator[Result]:
        """Yield `function(item)` for each of `items`, in order.

        An item whose node fails is retried on another. With `use_gpu`, each call reserves a GPU
        if the cluster has any.
        """
        with self.connect() if items else nullcontext(False) as is_connected:
            if not is_connected:
                yield from map(function, items)
                return
            import ray

            gpu_count = int(use_gpu and ray.cluster_resources().get("GPU", 0) > 0)
            remote = ray.remote(num_gpus=gpu_count, max_retries=MAX_RETRY_COUNT)(_call_on_node)
            for future in [remote.remote(function, item, gpu_count) for item in items]:
                yield ray.get(future)

    @contextmanager
    def connect(self) -> Iterator[bool]:
        """Connect to the cluster, and yield False instead if it is unset or unreachable.

        Ray terminates a connected process when the head stops, so a connection lasts for one job.
        """
        if self.address and self.is_reachable():
            os.environ |= self.build_environment()
            import ray

            with ray.init(self.address, log_to_driver=False, logging_level=logging.ERROR):
                yield True
            return
        if self.address:
            log.warning("The cluster at %s is unreachable, so the job runs locally", self.address)
        yield False

    def is_reachable(self) -> bool:
        """Return whether the head node accepts a TCP connection."""
        try:
            socket.create_connection(self.head_address, timeout=5).close()
        except OSError:
            return False
        return True

    def build_environment(self) -> dict[str, str]:
        """Return the variables that every Ray process needs, or raise if Ray is not installed."""
        if find_spec("ray") is None:
            raise UserError(
                f"cluster = {self.address!r} needs Ray; run .venv/bin/uv pip install -e '.[ray]'"
            )
        return {
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": self.token,
            "RAY_USAGE_STATS_ENABLED": "0",
            # After a node fails, Ray Train first waits this long for as many workers as before.
            "RAY_TRAIN_WORKER_GROUP_START_TIMEOUT_S": "5",
            # Despite its name, this is what keeps Ray on loopback, on any system.
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"
            if self.head_address[0] == "127.0.0.1"
            else "1",
        }

    def build_node_environment(self) -> dict[str, str]:
        """Return the whole environment of a node.

        With usage statistics off, Ray still reports that fact and queries cloud metadata services.
        No setting disables either, so its HTTP requests go to a proxy on a closed port.
        """
        closed_port_url = "http://127.0.0.1:1"
        proxy_variables = {
            "http_proxy": closed_port_url,
            "https_proxy": closed_port_url,
            "no_proxy": "127.0.0.1",
        }
        inherited_variables = {
            name: value for name, value in os.environ.items() if name.lower() not in proxy_variables
        }
        return inherited_variables | proxy_variables | self.build_environment()

    def build_node_command(self, *, is_head: bool, cpu_count: int | None) -> list[str]:
        """Return the Python module that starts a node, followed by its arguments."""
        host, port = self.head_address
        role = [f"--address={self.address}"]
        if is_head:
            role = [
                "--head",
                f"--node-ip-address={host}",
                f"--port={port}",
                "--include-dashboard=false",
            ]
        resources = [f"--num-cpus={cpu_count or CPU_COUNT}"]
        if get_device_name() == "cpu":
            resources.append("--num-gpus=0")
        return ["annotator.distributed.ray_node", "start", "--block", *resources, *role]


def _call_on_node[Item, Result](
    function: Callable[[Item], Result], item: Item, gpu_count: int
) -> Result:
    # Ray leaves the node's GPUs visible to a task that reserved none.
    if gpu_count == 0:
        set_device("cpu")
    return function(item)

"""The `worker` command."""

import signal
from contextlib import suppress
from typing import Annotated

import typer

from annotator.cli.console import print_stderr
from annotator.cli.options import WorkspaceOption, open_existing_workspace
from learners.errors import UserError


def run_worker(
    is_head: Annotated[
        bool,
        typer.Option("--head", description="Start the cluster, on the machine that runs `up`."),
    ] = False,
    cpu_count: Annotated[
        int | None,
        typer.Option("--cores", ge=1, description="The CPU cores to use; by default all."),
    ] = None,
    workspace_directory: WorkspaceOption = None,
) -> None:
    """Run a node of the workspace's Ray cluster until Ctrl-C."""
    from annotator.distributed.subprocesses import SupervisedProcess

    workspace = open_existing_workspace(workspace_directory)
    cluster = workspace.cluster
    if not cluster.address:
        raise UserError('set cluster = "HOST:PORT" in the workspace\'s annotator.toml first')
    is_reachable = cluster.is_reachable()
    if is_head and is_reachable:
        raise UserError(f"{cluster.address} is already in use")
    if not is_head and not is_reachable:
        raise UserError(
            f"no cluster is reachable at {cluster.address}; run `annotator worker --head` there"
        )
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    log_path = workspace.directory / "logs" / "cluster.log"
    command = cluster.build_node_command(is_head=is_head, cpu_count=cpu_count)
    node = SupervisedProcess(command, log_path, cluster.build_node_environment())
    print_stderr(f"Running a node of the cluster at {cluster.address}. Ctrl-C stops.")
    try:
        with suppress(KeyboardInterrupt):
            node.process.wait()
            raise UserError(f"the Ray node exited; see {log_path}")
    finally:
        node.stop()

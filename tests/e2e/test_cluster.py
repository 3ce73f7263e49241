"""A cluster of two nodes, in a network namespace of its own."""

import subprocess
import time

from sqlalchemy import select

from annotator.active_learning import queue
from annotator.imaging.records import Split
from annotator.store.tables import AcquisitionScore, Round
from annotator.workspace import WorkspaceContext
from learners.curves import CURVE_FILE_NAME
from learners.tasks import Task
from tests.support.app_process import ANNOTATOR_EXECUTABLE, wait_until
from tests.support.factories import (
    add_labelled_frame,
    add_stills,
    draw_texture,
    fetch_rows,
    get_phantom,
)
from tests.support.offline import count_network_attempts, run_offline


def run_cluster_scenario(directory):
    (directory / "annotator.toml").write_text('cluster = "127.0.0.1:6379"\npseudo_labels = false\n')
    workspace, processes = WorkspaceContext(directory), []

    def start_command(*arguments):
        processes.append(
            subprocess.Popen([ANNOTATOR_EXECUTABLE, *arguments, "--workspace", directory])
        )
        return processes[-1]

    try:
        start_command("worker", "--head", "--cores", "1")
        wait_until(workspace.cluster.is_reachable)
        worker = start_command("worker", "--cores", "1")
        _score_while_a_worker_dies(workspace, worker)
        previous_attempt_count = count_network_attempts()
        _train_while_a_worker_dies(workspace, start_command)
        # torch resolves the host names of the nodes that train together.
        return count_network_attempts() - previous_attempt_count
    finally:
        for process in processes:
            process.terminate()
            process.wait()


def _wait_for_nodes(workspace, node_count):
    import ray

    assert not ray.is_initialized(), "Ray would end this process when the head stops"
    with workspace.cluster.connect():
        wait_until(lambda: sum(node["Alive"] for node in ray.nodes()) == node_count)


def _score_while_a_worker_dies(workspace, worker):
    def compute_square_slowly(number):
        import ray

        time.sleep(1)
        return number**2, ray.get_runtime_context().get_node_id()

    _wait_for_nodes(workspace, 2)
    squares, nodes = [], set()
    for square, node in workspace.cluster.map(compute_square_slowly, range(24)):
        squares.append(square)
        nodes.add(node)
        if len(nodes) == 2:
            worker.kill()
    assert (squares, len(nodes)) == ([number**2 for number in range(24)], 2)
    _wait_for_nodes(workspace, 1)
    frames = add_stills(workspace, map(draw_texture, range(8)))
    queue.refill_queue(workspace, Task.STENOSIS)
    assert len(fetch_rows(workspace, select(AcquisitionScore))) == sum(
        frame.is_trainable for frame in frames
    )


def _train_while_a_worker_dies(workspace, start_command):
    import psutil

    def list_training_processes():
        all_processes = psutil.process_iter(["cmdline", "environ"])
        cluster_processes = (
            process
            for process in all_processes
            if (process.info["environ"] or {}).get("RAY_AUTH_TOKEN") == workspace.cluster.token
        )
        return [
            process
            for process in cluster_processes
            if "RayTrainWorker" in " ".join(process.info["cmdline"])
        ]

    worker = start_command("worker", "--cores", "1")
    _wait_for_nodes(workspace, 2)
    add_labelled_frame(workspace, get_phantom(0).image, Split.TRAIN, get_phantom(0).stenoses)
    trainer = start_command("train", "--steps", "8")
    # The curve appears after the first step. Until then, Ray changes its processes' titles.
    wait_until(lambda: any((workspace.directory / "rounds").rglob(CURVE_FILE_NAME)), 400)
    wait_until(lambda: len(list_training_processes()) == 2)
    worker.kill()
    assert trainer.wait(400) == 0
    assert [round_.state for round_ in fetch_rows(workspace, select(Round))] == ["not promoted"]
    assert (workspace.models_directory / "stenosis-1" / "model.onnx").exists()


def test_cluster_jobs_survive_a_worker_failure_and_send_no_telemetry(tmp_path):
    run_offline(run_cluster_scenario, tmp_path)

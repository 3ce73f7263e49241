"""Times each command in a new process, as a user starts it. It needs GNU time."""

import subprocess
from pathlib import Path

import psutil

from annotator.exporting.models import ADDED_MODEL_PREFIX
from annotator.formats.registry import EXPORT_FORMATS
from annotator.store.queries.models import list_models
from annotator.workspace import WorkspaceContext
from benchmarks.interfaces.inputs import write_clinical_table
from benchmarks.interfaces.usage import ResourceUsage, UsageByName, read_peak_mib
from tests.support.app_process import ANNOTATOR_EXECUTABLE, AppProcess

RISK_TRAINING_ROW_COUNT = 60
# In order: a command may need the output of an earlier one.
COMMANDS = (
    "--help",
    "add labelled --dry-run",
    "add labelled",
    "snapshot create v1",
    "add cines",
    "trace cines",
    "status",
    "readers",
    "predict labelled --out predictions.json",
    "predict cines --out cines.csv --overlay overlays",
    "predict labelled/val --out segments.json --task segments",
    "report cines --out cine-report",
    "report --out workspace-report",
    "evaluate labelled",
    "evaluate labelled --predictions predictions.json --report file-evaluation",
    "evaluate --report evaluation",
    "audit",
    "models export --out model",
    "models export --out model.onnx",
    "models add model",
    "models list",
    "models compare MODEL",
    "models promote MODEL",
    "models rollback",
    *(f"export --format {name} --out {name}" for name in EXPORT_FORMATS),
    "export-dicom cines --out dicom-results",
    "add scans --workspace ct",
    "export --format nifti --out nifti --workspace ct",
    "risk predict patients.csv --out risks.csv --model ../risk",
    "risk prioritise patients.csv --id patient --model ../risk",
    "backup copy",
    "pseudonymize --workspace copy",
    "redact --workspace copy",
    "resplit --redraw --workspace copy",
    "snapshot list --workspace copy",
    "snapshot diff v1 --workspace copy",
    "remove --import 1 --yes --workspace copy",
)
COMMANDS_WHILE_UP = ("readers invite",)
# These train, or wait for training jobs, for as long as they are told to.
UNTIMED_COMMANDS = ("train", "simulate", "risk train", "worker")


def find_added_model_name(directory: Path) -> str:
    """Return the name that `models add` derived from the model's hash."""
    with WorkspaceContext(directory / "workspace").sessions() as session:
        return next(
            model.name for model in list_models(session) if ADDED_MODEL_PREFIX in model.name
        )


def run_command(command: str, directory: Path) -> ResourceUsage:
    """Run `annotator` with the arguments `command` in `directory`. Raise if it fails."""
    if "MODEL" in command:
        command = command.replace("MODEL", find_added_model_name(directory))
    arguments = ["time", "--format", "%U %S %M", ANNOTATOR_EXECUTABLE, *command.split()]
    process = subprocess.run(arguments, cwd=directory, capture_output=True, text=True)
    if process.returncode:
        raise RuntimeError(f"`annotator {command}` failed: {process.stderr}")
    user_seconds, system_seconds, peak_kib = map(float, process.stderr.split()[-3:])
    return ResourceUsage(user_seconds + system_seconds, peak_kib / 1024)


def train_risk_model(directory: Path) -> None:
    """Write the model that the `risk` commands use to risk/ in `directory`."""
    write_clinical_table(directory / "training.csv", RISK_TRAINING_ROW_COUNT)
    run_command("risk train training.csv --target disease --repeats 1 --out risk", directory)


def time_commands(directory: Path) -> UsageByName:
    """Run every command on the inputs in `directory`, which creates workspace/ there."""
    return {command: run_command(command, directory) for command in COMMANDS} | _time_up(directory)


def _time_up(directory: Path) -> UsageByName:
    """Time a first start until it is ready, summed over `up` and Label Studio."""
    app = AppProcess(directory / "workspace", round_after_readings=0, round_every_hours=0)
    try:
        app.start()
        processes = [psutil.Process(app.process.pid), *app.list_subprocesses()]
        usage = ResourceUsage(
            sum(sum(process.cpu_times()[:4]) for process in processes),
            sum(read_peak_mib(process.pid) for process in processes),
        )
        return {"up": usage} | {name: run_command(name, directory) for name in COMMANDS_WHILE_UP}
    finally:
        app.stop()

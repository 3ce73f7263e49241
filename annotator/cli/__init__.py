"""The command line: one module for each command or group, which parses, calls and prints.

Each command imports what it needs when it runs, so that `--help` loads no heavy package.
"""

import gc
import io
import logging
import os
import sys

import typer

from annotator.cli import (
    add,
    audit,
    backup,
    evaluate,
    export,
    export_dicom,
    models,
    predict,
    pseudonymize,
    readers,
    redact,
    remove,
    report,
    resplit,
    risk,
    simulate,
    snapshot,
    status,
    trace,
    train,
    up,
    worker,
)
from annotator.cli.options import WorkspaceOption
from learners.errors import UserError

app = typer.Typer(
    description="A Label Studio ML backend for coronary angiograms, with pre-annotation, "
    "active learning and retraining. For research, not diagnosis.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command("up")(up.run_servers)
app.command("add")(add.add_files)
app.command("predict")(predict.predict_files)
app.command("report")(report.report_lesions)
app.command("evaluate")(evaluate.evaluate_model)
app.command("train")(train.train_model)
app.command("status")(status.print_status)
app.command("export")(export.export_annotations)
app.command("export-dicom")(export_dicom.export_dicom_objects)
app.command("trace")(trace.trace_files)
app.command("remove")(remove.remove_frames)
app.command("resplit")(resplit.resplit_frames)
app.command("pseudonymize")(pseudonymize.pseudonymize_frames)
app.command("redact")(redact.redact_frames)
app.command("audit")(audit.audit_labels)
app.command("simulate")(simulate.simulate_loop)
app.command("backup")(backup.create_backup)
app.command("worker")(worker.run_worker)
app.add_typer(models.app, name="models")
app.add_typer(snapshot.app, name="snapshot")
app.add_typer(readers.app, name="readers")
app.add_typer(risk.app, name="risk")


@app.callback()
def _set_default_workspace(workspace_directory: WorkspaceOption = None) -> None:
    if workspace_directory:
        os.environ["ANNOTATOR_WORKSPACE"] = str(workspace_directory)


def main() -> None:
    """Run the command line. An input or system error prints one line and exits with code 1."""
    # At the default threshold of 2,000, collections take a tenth of the libraries' import time.
    gc.set_threshold(50_000)
    logging.basicConfig(format="%(asctime)s %(message)s", datefmt="%H:%M:%S")
    logging.getLogger("annotator").setLevel(logging.INFO)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="annotator")
    except Exception as error:
        if (message := _describe_error(error)) is None:
            raise
        sys.exit(f"annotator: {message}")


def _describe_error(error: Exception) -> str | None:
    """Return one line for an error in the input or the environment, and None for a bug."""
    if isinstance(error, UserError):
        return str(error)
    if isinstance(error, OSError):
        path = " ".join(str(error.filename or "system error").splitlines())
        return f"{path}: {error.strerror or error}"
    from sqlalchemy.exc import OperationalError

    if isinstance(error, OperationalError):
        cause = str(error.orig).splitlines()[0]
        return f"the workspace's database failed: {cause}; check the free disk space and repeat"
    return None

"""The `snapshot` commands, and the `--snapshot` option of the other commands."""

import json
from collections import Counter
from dataclasses import asdict, astuple
from typing import TYPE_CHECKING, Annotated

import typer

import annotator
from annotator.cli.console import TIME_FORMAT, print_stderr, print_table
from annotator.cli.options import JsonOption, WorkspaceOption
from learners.plurals import format_count

if TYPE_CHECKING:
    from annotator.snapshots.storage import SnapshotInfo

MAX_PRINTED_CHANGES = 50
SnapshotOption = Annotated[
    str | None,
    typer.Option(
        metavar="NAME|HASH",
        description="Use a snapshot's readings and splits instead of the current ones.",
    ),
]

app = typer.Typer(
    description="Create, list and compare versions of the labels.",
    no_args_is_help=True,
)


@app.command("create")
def create_snapshot(name: str, workspace_directory: WorkspaceOption = None) -> None:
    """Store the current readings and splits under a name."""
    info = annotator.Workspace(workspace_directory).create_snapshot(name)
    frames = format_count(info.frame_count, "frame")
    print(f"Snapshot {info.name} has {frames}; labelled: {_describe_labels(info)}")
    print(f"SHA-256 {info.hash}")


@app.command("list")
def print_snapshots(
    as_json: JsonOption = False, workspace_directory: WorkspaceOption = None
) -> None:
    """Show every snapshot, oldest first."""
    infos = annotator.Workspace(workspace_directory).list_snapshots()
    if as_json:
        print(json.dumps([info.model_dump(mode="json") for info in infos]))
        return
    rows = [
        (
            info.name,
            info.short_hash,
            info.created_at.strftime(TIME_FORMAT),
            f"{info.frame_count:,}",
            _describe_labels(info),
            _describe_removals(info),
        )
        for info in infos
    ]
    print_table(("Snapshot", "Hash", "Created (UTC)", "Frames", "Labelled", "Removed since"), rows)


@app.command("diff")
def print_changes(
    old: Annotated[str, typer.Argument(metavar="OLD")],
    new: Annotated[
        str | None, typer.Argument(metavar="[NEW]", description="By default, the current state.")
    ] = None,
    as_json: JsonOption = False,
    workspace_directory: WorkspaceOption = None,
) -> None:
    """Show the frames, splits and labels that differ between two snapshots."""
    changes = annotator.Workspace(workspace_directory).diff_snapshots(old, new)
    if as_json:
        print(json.dumps(list(map(asdict, changes))))
        return
    if not changes:
        print("No differences")
        return
    counts = Counter((change.kind, change.task) for change in changes)
    print_table(("Change", "Task", "Frames"), [(*key, count) for key, count in counts.items()])
    print()
    header = ("Frame", "Change", "Task", "Before", "After")
    print_table(header, map(astuple, changes[:MAX_PRINTED_CHANGES]))
    if len(changes) > MAX_PRINTED_CHANGES:
        print_stderr(f"Showing {MAX_PRINTED_CHANGES} of {len(changes):,}; --json lists all.")


def _describe_labels(info: SnapshotInfo) -> str:
    counts = sorted(info.label_counts.items())
    return ", ".join(f"{task} {count:,}" for task, count in counts) or "none"


def _describe_removals(info: SnapshotInfo) -> str | None:
    frames = format_count(info.removed_frame_count, "frame")
    labels = format_count(info.removed_label_count, "label")
    return None if info.is_intact else f"{frames}, {labels}"

"""The annotation tasks, and the `TaskSpec` that describes each."""

from dataclasses import dataclass
from enum import StrEnum

STENOSIS = "stenosis"
VESSEL = "vessel"
LESION = "lesion"
SYNTAX_SEGMENTS = (
    *("1", "2", "3", "4", "5", "6", "7", "8", "9", "9a", "10", "10a", "11"),
    *("12", "12a", "13", "14", "14a", "15", "16", "16a", "16b", "16c", "12b", "14b"),
)
SEGMENT_NAMES = {
    "1": "proximal RCA",
    "2": "mid RCA",
    "3": "distal RCA",
    "4": "right PDA",
    "16": "right posterolateral",
    "16a": "right posterolateral 1",
    "16b": "right posterolateral 2",
    "16c": "right posterolateral 3",
    "5": "left main",
    "6": "proximal LAD",
    "7": "mid LAD",
    "8": "apical LAD",
    "9": "first diagonal",
    "9a": "additional first diagonal",
    "10": "second diagonal",
    "10a": "additional second diagonal",
    "11": "proximal LCx",
    "12": "intermediate",
    "12a": "first obtuse marginal",
    "12b": "second obtuse marginal",
    "13": "distal LCx",
    "14": "left posterolateral",
    "14a": "left posterolateral 1",
    "14b": "left posterolateral 2",
    "15": "left PDA",
}
"""The clinical name of each SYNTAX segment, in anatomical order."""


class ModalityName(StrEnum):
    """The kind of image that a task labels."""

    ANGIOGRAPHY = "angiography"
    CT = "ct"


class ControlType(StrEnum):
    """The tool with which a reader annotates."""

    POLYGON = "polygon"
    BRUSH = "brush"
    CHOICE = "choice"


@dataclass(frozen=True, kw_only=True)
class TaskSpec:
    """The constants of one task. The defaults are those of the angiography tasks.

    Attributes:
        labels: The labels that its regions can have. Empty if the user defines them.
        instruction: The heading of its labelling interface.
        metric: The name of the metric that evaluation reports.
        gate_metric: The name of the metric that the promotion gate compares.
        unit: The plural noun for what its metrics and exports count.
        labels_slices: Whether its images are slices of volumes.
        reads_whole_cines: Whether a cine is queued once, and any of its frames can be marked.
        image_description: A title for a set of its images.
    """

    labels: tuple[str, ...]
    control: ControlType
    instruction: str
    metric: str = "dice"
    gate_metric: str = "dice"
    modality: ModalityName = ModalityName.ANGIOGRAPHY
    default_export_format: str = "coco"
    unit: str = "frames"
    labels_slices: bool = False
    reads_whole_cines: bool = False
    image_description: str = "Coronary angiograms"

    @property
    def has_user_labels(self) -> bool:
        """Whether the user defines the labels."""
        return not self.labels


class Task(StrEnum):
    """What a reader or a model annotates."""

    STENOSIS = "stenosis"
    VESSELS = "vessels"
    SEGMENTS = "segments"
    LESION = "lesion"
    """Frame classification: a positive frame has one full-frame box, a negative one no region."""
    CT_CORONARY = "ct-coronary"
    CT_STRUCTURES = "ct-structures"

    @property
    def spec(self) -> TaskSpec:
        """The task's constants."""
        return _TASK_SPECS[self]

    @property
    def labels(self) -> tuple[str, ...]:
        """The labels that its regions can have. Empty if the user defines them."""
        return self.spec.labels


def list_tasks(modality: ModalityName) -> tuple[Task, ...]:
    """Return the tasks of `modality`, in definition order."""
    return tuple(task for task in Task if task.spec.modality is modality)


def _build_ct_spec(labels: tuple[str, ...], instruction: str) -> TaskSpec:
    return TaskSpec(
        labels=labels,
        control=ControlType.BRUSH,
        instruction=instruction,
        modality=ModalityName.CT,
        default_export_format="nifti",
        unit="volumes",
        labels_slices=True,
        image_description="CT slices",
    )


_TASK_SPECS = {
    Task.STENOSIS: TaskSpec(
        labels=(STENOSIS,),
        control=ControlType.POLYGON,
        instruction=(
            "Submit confirms each outline as a stenosis (≥50% unless graded). "
            "No outline: no stenosis."
        ),
        metric="f1",
        gate_metric="lesion_score",
        reads_whole_cines=True,
    ),
    Task.VESSELS: TaskSpec(
        labels=(VESSEL,),
        control=ControlType.BRUSH,
        instruction="Submit confirms the painted area as all coronary arteries, without catheter.",
    ),
    Task.SEGMENTS: TaskSpec(
        labels=SYNTAX_SEGMENTS,
        control=ControlType.POLYGON,
        instruction=(
            "Submit confirms every outline and its SYNTAX number. Add any that are missing."
        ),
    ),
    Task.LESION: TaskSpec(
        labels=(LESION,),
        control=ControlType.CHOICE,
        instruction="Does this frame show a lesion? Submit confirms the selected answer.",
        metric="balanced_accuracy",
        gate_metric="balanced_accuracy",
    ),
    Task.CT_CORONARY: _build_ct_spec(
        labels=(VESSEL,),
        instruction="Submit confirms the painted area as the coronary lumen on this slice.",
    ),
    Task.CT_STRUCTURES: _build_ct_spec(
        labels=(),
        instruction="Submit confirms the painted areas as all the structures on this slice.",
    ),
}

"""The learners by name: the built-in ones, and those that installed packages register.

To add a built-in learner, add a module and a line in `LEARNERS`. Another package registers one
with an entry point in the group `annotator.learners`, whose object is a `Learner` class with a
`tasks` attribute and, optionally, a `self_trains` attribute.
"""

import inspect
from dataclasses import dataclass
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING

from learners.errors import UserError
from learners.tasks import Task

if TYPE_CHECKING:
    from learners.protocol import Learner

ENTRY_POINT_GROUP = "annotator.learners"
STARTER = Path(__file__).parent / "angiography" / "weights" / "starter"
LESION_STARTER = STARTER.with_name("lesion")
"""For angiograms. No workspace serves it by default, since the task also takes CT slices."""
CT_PHANTOM_MODEL = Path(__file__).parent / "ct" / "weights" / "phantom"
"""Trained only on phantoms: for the demo and the benchmark, never a default for real scans."""


@dataclass(frozen=True)
class LearnerSpec:
    """How to create a learner, and what it supports.

    Attributes:
        factory: The `module:name` of a callable that returns the learner. It is imported on use.
        starter: The directory of the model that ships with it, if any.
        self_trains: Whether its rounds pseudo-label unlabelled frames by default.
        validates: Whether it scores `Run.validation_examples`, and so can stop at a plateau.
        resizes: Whether it can fine-tune a model at another `frame_px`.
    """

    factory: str
    tasks: tuple[Task, ...]
    starter: Path | None = None
    self_trains: bool = True
    validates: bool = False
    resizes: bool = False


LEARNERS = {
    "unet": LearnerSpec(
        "learners.angiography.unet.learner:UNetLearner",
        (Task.STENOSIS, Task.VESSELS, Task.SEGMENTS),
        STARTER,
        self_trains=False,
        validates=True,
        resizes=True,
    ),
    "yolo": LearnerSpec(
        "learners.angiography.yolo.learner:YoloLearner",
        (Task.STENOSIS, Task.SEGMENTS),
        self_trains=False,
    ),
    "classifier": LearnerSpec(
        "learners.angiography.classifier.learner:ClassifierLearner", (Task.LESION,)
    ),
    "haralick-resnet": LearnerSpec("learners.ct.classifier.learner:HaralickResNet", (Task.LESION,)),
    "deepconvnet": LearnerSpec("learners.ct.classifier.learner:DeepConvNet", (Task.LESION,)),
    "coarse-to-fine": LearnerSpec(
        "learners.ct.coronary.learner:CoronaryLearner", (Task.CT_CORONARY,)
    ),
    "plain-mask-rcnn": LearnerSpec("learners.ct.mask_rcnn.learner:unguided", (Task.CT_STRUCTURES,)),
    "mask-rcnn": LearnerSpec(
        "learners.ct.mask_rcnn.learner:StructureLearner", (Task.CT_STRUCTURES,)
    ),
}


def list_learners(task: Task) -> list[str]:
    """Return the names of the built-in learners that support `task`, its default first."""
    return [name for name, spec in LEARNERS.items() if task in spec.tasks]


def get_learner_spec(name: str) -> LearnerSpec:
    """Return the spec of the built-in learner `name`, or else of the entry point `name`.

    Only that entry point is imported, so a broken package affects no other learner.

    Raises:
        UserError: No learner has this name, or its entry point is invalid.
    """
    if name in LEARNERS:
        return LEARNERS[name]
    installed = entry_points(group=ENTRY_POINT_GROUP)
    if name not in installed.names:
        names = ", ".join([*LEARNERS, *sorted(installed.names - LEARNERS.keys())])
        raise UserError(f"learner {name!r} is not one of those installed: {names}")
    return _load_entry_point(installed[name])


def make_learner(name: str, task: Task, **options: object) -> Learner:
    """Create the learner `name`, with `options` as keyword arguments of its factory.

    Raises:
        UserError: The learner is unknown, or does not support `task` or one of `options`.
    """
    spec = get_learner_spec(name)
    if task not in spec.tasks:
        names = ", ".join(list_learners(task))
        raise UserError(f"learner {name!r} is not one of those for {task}: {names}")
    factory = resolve_name(spec.factory)
    if unknown_options := options.keys() - inspect.signature(factory).parameters.keys():
        flag = min(unknown_options).replace("frame_px", "resolution")
        raise UserError(f"the {name} learner does not take --{flag}")
    learner: Learner = factory(**options)
    return learner


def _load_entry_point(entry_point: EntryPoint) -> LearnerSpec:
    description = f"learner {entry_point.name!r} (entry point {entry_point.value})"
    try:
        learner_class = entry_point.load()
    except (ImportError, AttributeError) as error:
        raise UserError(f"{description} cannot be imported: {error}") from error
    task_names = getattr(learner_class, "tasks", None)
    if not isinstance(task_names, tuple | list) or not set(task_names) <= set(Task):
        raise UserError(
            f"{description} has tasks={task_names!r}; expected a tuple of {', '.join(Task)}"
        )
    return LearnerSpec(
        factory=f"{entry_point.module}:{entry_point.attr}",
        tasks=tuple(map(Task, task_names)),
        self_trains=getattr(learner_class, "self_trains", True),
    )

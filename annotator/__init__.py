"""Semi-supervised, active annotation of coronary angiograms. For research, not diagnosis.

The names in `__all__` are the Python API, which docs/api.md describes. Each is imported on first
use, so `import annotator` loads no third-party package.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from annotator.api.dicom_export import export_dicom
    from annotator.api.evaluation import ComparisonResult, EvaluationResult
    from annotator.api.frames import FrameCollection, FrameResult
    from annotator.api.model import LoadedModel, load_model
    from annotator.api.report import ReportResult, write_report
    from annotator.api.workspace import TrainingResult, Workspace
    from annotator.imaging.dicomweb.source import PacsSource
    from learners.errors import UserError
    from learners.tasks import Task

__all__ = [
    "ComparisonResult",
    "EvaluationResult",
    "FrameCollection",
    "FrameResult",
    "LoadedModel",
    "PacsSource",
    "ReportResult",
    "Task",
    "TrainingResult",
    "UserError",
    "Workspace",
    "export_dicom",
    "load_model",
    "write_report",
]

_MODULE_BY_NAME = {
    "ComparisonResult": "annotator.api.evaluation",
    "EvaluationResult": "annotator.api.evaluation",
    "FrameCollection": "annotator.api.frames",
    "FrameResult": "annotator.api.frames",
    "LoadedModel": "annotator.api.model",
    "PacsSource": "annotator.imaging.dicomweb.source",
    "ReportResult": "annotator.api.report",
    "Task": "learners.tasks",
    "TrainingResult": "annotator.api.workspace",
    "UserError": "learners.errors",
    "Workspace": "annotator.api.workspace",
    "export_dicom": "annotator.api.dicom_export",
    "load_model": "annotator.api.model",
    "write_report": "annotator.api.report",
}


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


# Hidden from type checkers, which would otherwise accept every attribute name.
if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _MODULE_BY_NAME:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(_MODULE_BY_NAME[name]), name)

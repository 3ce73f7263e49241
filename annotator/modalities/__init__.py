"""The steps that differ between angiography and CT, behind one protocol."""

from annotator.modalities.angiography import AngiographyModality
from annotator.modalities.ct import CtModality
from annotator.modalities.protocol import Modality
from learners.tasks import ModalityName, Task

__all__ = ["Modality", "get_modality"]

_MODALITIES: dict[ModalityName, Modality] = {
    ModalityName.ANGIOGRAPHY: AngiographyModality(),
    ModalityName.CT: CtModality(),
}


def get_modality(task: Task) -> Modality:
    """Return the modality that loads, predicts, evaluates and exports for `task`."""
    return _MODALITIES[task.spec.modality]

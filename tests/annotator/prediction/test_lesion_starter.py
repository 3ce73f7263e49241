import pytest

import annotator
from annotator.prediction import Suggester
from learners.ct.slices import Slice
from learners.errors import UserError
from learners.registry import LESION_STARTER
from learners.tasks import Task


def test_lesion_starter_beats_chance_on_unseen_patients(shared_data):
    result = annotator.load_model(task="lesion").evaluate(shared_data / "cadica")
    assert result.metrics["balanced_accuracy"] > 0.65


def test_lesion_starter_refuses_ct_slices():
    with pytest.raises(UserError, match="is for angiograms"):
        Suggester(LESION_STARTER, Task.LESION).suggest([Slice(volume=None, index=0)])

from dataclasses import replace

from learners.metrics.agreement import compute_agreement
from learners.regions import Grade, Measurement
from learners.tasks import Task
from tests.support.factories import make_lesion

SIZE_HW = (64, 64)


def test_kappa_counts_only_grades_that_readers_gave():
    measured = (
        make_lesion(5, measurement=Measurement(1, 10, 20)),
        make_lesion(35, measurement=Measurement(4, 10, 20)),
    )
    assert compute_agreement(Task.STENOSIS, [(measured, measured, SIZE_HW)]).kappa is None
    first, second = (
        tuple(replace(region, grade=grade) for region, grade in zip(measured, grades, strict=True))
        for grades in ((Grade.P50_70, Grade.P99), (Grade.P99, Grade.P50_70))
    )
    assert compute_agreement(Task.STENOSIS, [(first, second, SIZE_HW)]).kappa == -1


def test_segment_dice_compares_each_name_separately():
    def make_segments(*names):
        return tuple(
            replace(make_lesion(30 * index), label=name) for index, name in enumerate(names)
        )

    dice_values = [
        compute_agreement(
            Task.SEGMENTS, [(make_segments("6", "7"), make_segments(*names), SIZE_HW)]
        ).dice
        for names in (("6", "7"), ("6", "8"), ("7", "6"))
    ]
    assert dice_values == [1, 0.333, 0]

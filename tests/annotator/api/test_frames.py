import numpy as np
import pytest
from matplotlib import pyplot

from annotator import FrameCollection, FrameResult, Task, UserError
from learners.regions import Author, Grade, Measurement, Region
from learners.shapes import Box

REGION = Region("stenosis", Box(1, 2, 30, 40), 0.9, measurement=Measurement(2, 8, 20), segment="6")


def make_collection(*regions_per_frame, author=Author.MODEL):
    image = np.full((64, 64), 128, np.uint8)
    frames = [
        FrameResult(f"{index}.png", regions, author, image.copy)
        for index, regions in enumerate(regions_per_frame)
    ]
    return FrameCollection(Task.STENOSIS, frames)


def test_to_dataframe_has_the_same_column_types_without_regions():
    empty, filled = make_collection().to_dataframe(), make_collection((REGION,)).to_dataframe()
    assert len(empty) == 0
    assert empty.dtypes.equals(filled.dtypes)


def test_to_dataframe_keeps_a_measurement_apart_from_a_grade():
    table = make_collection((), (REGION,)).to_dataframe()
    [row] = table.itertuples()
    assert (row.frame, row.author, row.segment, row.measured_percent) == ("1.png", "model", "6", 75)
    assert (row.left_px, row.top_px, row.right_px, row.bottom_px) == (1, 2, 30, 40)
    assert table["grade"].isna().all()


def test_to_dataframe_includes_empty_frames_on_request():
    region = Region("stenosis", REGION.shape, grade=Grade.P99)
    table = make_collection((), (region,), author=Author.PERSON).to_dataframe(include_empty=True)
    assert table["label"].isna().tolist() == [True, False]
    assert table["grade"].dropna().tolist() == ["p99"]


@pytest.mark.parametrize(("indices", "expected_indices"), [((), [0, 1, 2, 3]), ((4,), [4])])
def test_plot_draws_the_selected_frames(indices, expected_indices):
    figure = make_collection(*[(REGION,)] * 5).plot(*indices)
    titles = [axes.get_title() for axes in figure.axes]
    red, _, blue = np.moveaxis(figure.axes[0].images[0].get_array().astype(int), 2, 0)
    pyplot.close(figure)
    assert titles == [f"{index}.png (model)" for index in expected_indices]
    assert (red - blue).max() > 150


def test_plot_rejects_an_empty_collection():
    with pytest.raises(UserError, match="0 frames"):
        make_collection().plot()

import pickle

import numpy as np

from annotator.imaging.volumes.records import CtSeries
from annotator.imaging.volumes.storage import load_grid, load_stack, save_volume
from learners.ct.slices import apply_window
from learners.ct.volume import Volume
from tests.support.grids import sample_grid


def test_save_volume_round_trips_through_pickle_without_identifiers(tmp_path):
    grid, path = sample_grid(0), tmp_path / "ab" / "volume.npy"
    hu = np.random.default_rng(0).integers(-300, 900, grid.canonical_shape, np.int16)
    save_volume(CtSeries("Jane Roe", Volume(hu, grid.spacing_mm), grid, patient="Jane Roe"), path)
    lazy_volume = pickle.loads(pickle.dumps(load_stack(path)))
    assert np.array_equal(lazy_volume.get_slice(3), apply_window(hu[3]))
    assert (load_grid(path), lazy_volume.load().spacing_mm) == (grid, grid.spacing_mm)
    assert not any(b"Roe" in file.read_bytes() for file in path.parent.iterdir())

"""Stores a volume in a workspace: the voxels as a .npy file, and the grid as a .json file."""

from functools import lru_cache, partial
from pathlib import Path

import numpy as np
from pydantic import TypeAdapter

from annotator.imaging.volumes.grid import VoxelGrid
from annotator.imaging.volumes.records import CtSeries
from learners.ct.slices import LazyVolume
from learners.ct.volume import Volume
from learners.files import write_atomically

_GRID_ADAPTER = TypeAdapter(VoxelGrid)


def save_volume(series: CtSeries, path: Path) -> None:
    """Write the voxels to the .npy file `path`, and the grid beside it.

    The file is uncompressed, so that a slice or a patch can be read without the rest.
    """
    save_grid(series.grid, path)
    with write_atomically(path) as partial_path, partial_path.open("wb") as file:
        np.save(file, series.volume.hu)


def save_grid(grid: VoxelGrid, path: Path) -> None:
    """Write `grid` beside the volume's .npy file `path`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with write_atomically(path.with_suffix(".json")) as partial_path:
        partial_path.write_bytes(_GRID_ADAPTER.dump_json(grid))


def load_grid(path: Path) -> VoxelGrid:
    """Read the grid that is stored beside the volume's .npy file `path`."""
    return _GRID_ADAPTER.validate_json(path.with_suffix(".json").read_bytes())


def load_stack(path: Path) -> LazyVolume:
    """Return a picklable volume that memory-maps the .npy file `path` on demand."""
    return LazyVolume(str(path), partial(_load_volume, path))


def _load_volume(path: Path) -> Volume:
    return _map_volume(path, path.stat().st_mtime_ns)


@lru_cache(maxsize=64)
def _map_volume(path: Path, modified_ns: int) -> Volume:
    """`modified_ns` expires the cached mapping when the file is replaced, as by blanking."""
    return Volume(np.asarray(np.load(path, mmap_mode="r")), load_grid(path).spacing_mm)

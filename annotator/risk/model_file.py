"""The risk model file: arrays in safetensors, with a JSON description in its metadata."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ValidationError
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from annotator.risk.tabular.encoding import ColumnEncoding, list_feature_columns
from annotator.risk.tabular.ranges import estimate_valid_range
from learners.errors import UserError
from learners.files import write_atomically
from learners.risk.model import PlattCalibration, RiskModel

MODEL_FILE = "model.safetensors"


@dataclass(frozen=True)
class StoredRiskModel:
    """A model and its input encodings. `id_column` names the training table's patient ids."""

    model: RiskModel
    encodings: Sequence[ColumnEncoding]
    uses_profiles: bool
    id_column: str | None = None

    @property
    def columns(self) -> list[str]:
        """The columns that the model needs. Selection dropped the others."""
        names = list_feature_columns(self.encodings)
        return list(
            dict.fromkeys(names[feature] for feature in sorted(self.model.selected_features))
        )


class _Header(BaseModel):
    format: Literal[1] = 1
    encodings: Sequence[ColumnEncoding]
    reads_profiles: bool
    id: str | None
    methods: Sequence[str]
    calibration: PlattCalibration


def save_risk_model(stored: StoredRiskModel, directory: Path) -> None:
    """Write `stored` to `MODEL_FILE` in `directory`, atomically."""
    header = _Header(
        encodings=stored.encodings,
        reads_profiles=stored.uses_profiles,
        id=stored.id_column,
        methods=stored.model.methods,
        calibration=stored.model.calibration,
    )
    arrays = {
        f"{member_index}/{part}/{name}": np.ascontiguousarray(array)
        for member_index, member in enumerate(stored.model.members)
        for part, weights in member.items()
        for name, array in weights.items()
    }
    with write_atomically(directory / MODEL_FILE) as temporary_path:
        temporary_path.write_bytes(save(arrays, {"risk": header.model_dump_json()}))


def load_risk_model(model_path: Path) -> StoredRiskModel:
    """Read the model at `model_path`, which is the file or its directory."""
    path = model_path if model_path.is_file() else model_path / MODEL_FILE
    if not path.is_file():
        raise UserError(f"there is no risk model in {model_path}; run `annotator risk train` first")
    members: dict[str, dict[str, dict[str, NDArray[Any]]]] = {}
    try:
        with safe_open(path, "numpy") as file:
            header = _Header.model_validate_json((file.metadata() or {}).get("risk", ""))
            for key in sorted(file.keys()):
                member_index, part, name = key.split("/")
                members.setdefault(member_index, {}).setdefault(part, {})[name] = file.get_tensor(
                    key
                )
    except (SafetensorError, ValidationError, OSError) as error:
        raise UserError(f"{path} is damaged or not a risk model; train it again") from error
    model = RiskModel(list(members.values()), header.methods, header.calibration)
    encodings = _add_missing_ranges(header.encodings, model)
    return StoredRiskModel(model, encodings, header.reads_profiles, header.id)


def _add_missing_ranges(
    encodings: Sequence[ColumnEncoding], model: RiskModel
) -> list[ColumnEncoding]:
    """Estimate `valid_range`, which release 0.3.0 did not store, from the z-score parameters."""
    completed, first_feature = [], 0
    for encoding in encodings:
        # A numeric column's second feature is its number.
        moments = model.get_feature_moments(first_feature + 1)
        first_feature += encoding.feature_count
        if encoding.is_numeric and encoding.valid_range is None and moments:
            limits = [limit for pair in moments for limit in estimate_valid_range(*pair)]
            limits += encoding.codes
            completed.append(
                encoding.model_copy(update={"valid_range": (min(limits), max(limits))})
            )
        else:
            completed.append(encoding)
    return completed

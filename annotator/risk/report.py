"""The report of a risk model's training, as JSON and as text."""

from collections.abc import Mapping, Sequence
from itertools import groupby

from pydantic import BaseModel

from learners.metrics.gate import Estimate
from learners.plurals import format_count
from learners.risk.metrics import DECISION_THRESHOLD
from learners.risk.validation import OUTER_FOLDS

_HEADINGS = ("AUC", "Accuracy", "Precision", "Recall", "F1", "Brier")


class RiskReport(BaseModel):
    """The content of report.json. `models` scores each method, and `scores` the final model."""

    auc: float
    scores: Mapping[str, Estimate]
    models: Mapping[str, Mapping[str, Estimate]]
    kept: Sequence[str]
    target: str
    disease: Sequence[str]
    healthy: Sequence[str]
    rows: int
    diseased_rows: int
    rows_without_target: int
    rows_without_vessels: int
    profiles: bool
    patients: int
    id: str | None
    columns: Sequence[str]
    left_out: Mapping[str, str]
    suspects: Mapping[str, float]
    out_of_range: Mapping[str, int] = {}
    folds: int = OUTER_FOLDS
    repeats: int
    seed: int
    threshold: float = DECISION_THRESHOLD

    def format_text(self) -> str:
        """Return the report as `annotator risk train` prints it."""
        kept = "the mean of " * (len(self.kept) > 1) + ", ".join(self.kept)
        method = (
            f"{self.folds}-fold cross-validation x {self.repeats}, with 95% intervals; "
            f"disease is called from a probability of {self.threshold}"
        )
        lines = [*self._format_data_summary(), "", method, *self._format_score_table()]
        return "\n".join([*lines, "", f"Kept: {kept}"])

    def _format_data_summary(self) -> list[str]:
        lines = [
            f"Disease: {self.target} = {', '.join(self.disease)} ({self.diseased_rows} rows). "
            f"No disease: {', '.join(self.healthy)} ({self.rows - self.diseased_rows} rows)."
        ]
        if self.rows_without_target:
            rows = format_count(self.rows_without_target, "row")
            lines.append(f"Skipped: {rows} without {self.target}.")
        if self.rows_without_vessels:
            rows = format_count(self.rows_without_vessels, "row")
            lines.append(f"Skipped: {rows} without vessels.")
        if self.patients < self.rows:
            same = f"share a {self.id} or are" if self.id else "are"
            lines.append(f"{self.patients} patients: rows that {same} copies stay in one fold.")
        for reason, names in groupby(
            sorted(self.left_out, key=self._get_exclusion_reason), key=self._get_exclusion_reason
        ):
            lines.append(f"Left out {', '.join(names)}: {reason}.")
        if self.left_out:
            lines.append("--keep COLUMN overrules that.")
        for name, count in self.out_of_range.items():
            codes = format_count(count, "code")
            lines.append(f"Read as missing: {codes} in {name}, far outside its other values.")
        for name, accuracy in self.suspects.items():
            lines.append(
                f"{name} is {accuracy:.0%} right by itself. "
                "If it is only known after the diagnosis, leave it out with --drop."
            )
        return lines

    def _get_exclusion_reason(self, column: str) -> str:
        return self.left_out[column]

    def _format_score_table(self) -> list[str]:
        lines = [" " * 16 + "".join(f"{heading:19}" for heading in _HEADINGS).rstrip()]
        for name, scores in {**self.models, "whole procedure": self.scores}.items():
            cells = (
                f"{estimate.value:.3f} ({estimate.low:.2f}-{estimate.high:.2f})"
                for estimate in scores.values()
            )
            lines.append(f"{name:16}" + "  ".join(cells))
        return lines

"""Training a risk model: cross-validate, fit on all rows, and store the result."""

from pathlib import Path

from annotator.risk.cohort import RiskDataset
from annotator.risk.model_file import StoredRiskModel, save_risk_model
from annotator.risk.plots import draw_plots
from annotator.risk.report import RiskReport
from learners.protocol import ProgressCallback, ignore_progress
from learners.risk.metrics import score_probabilities
from learners.risk.model import fit_risk_models
from learners.risk.validation import OutOfFoldProbabilities, choose_repeat_count, cross_validate


def train_risk_model(
    dataset: RiskDataset,
    output_directory: Path,
    repeat_count: int | None,
    seed: int,
    progress: ProgressCallback = ignore_progress,
) -> RiskReport:
    """Write the model, the report and the plots to `output_directory`.

    A `repeat_count` of None is chosen from the cohort's size.
    """
    output_directory.mkdir(parents=True, exist_ok=True)
    cohort = dataset.cohort
    held_out = cross_validate(
        cohort, repeat_count or choose_repeat_count(cohort), seed, progress=progress
    )
    uses_profiles = cohort.patients.vessels.size > 0
    stored = StoredRiskModel(
        fit_risk_models(cohort, seed).selected, dataset.encodings, uses_profiles, dataset.id_column
    )
    report = _build_report(dataset, held_out, stored, seed)
    save_risk_model(stored, output_directory)
    (output_directory / "report.json").write_text(
        report.model_dump_json(indent=2), encoding="utf-8"
    )
    draw_plots(held_out, cohort.diseased, report, output_directory)
    return report


def _build_report(
    dataset: RiskDataset, held_out: OutOfFoldProbabilities, stored: StoredRiskModel, seed: int
) -> RiskReport:
    cohort, target = dataset.cohort, dataset.target
    scores = score_probabilities(held_out.selected, cohort.diseased, cohort.groups)
    return RiskReport(
        auc=scores["auc"].value,
        scores=scores,
        models={
            name: score_probabilities(probabilities, cohort.diseased, cohort.groups)
            for name, probabilities in held_out.by_method.items()
        },
        kept=stored.model.methods,
        target=target.name,
        disease=target.disease_values,
        healthy=target.healthy_values,
        rows=len(cohort),
        diseased_rows=int(cohort.diseased.sum()),
        rows_without_target=int((~target.is_known).sum()),
        rows_without_vessels=int(target.is_known.sum()) - len(cohort),
        profiles=stored.uses_profiles,
        patients=len(set(cohort.groups)),
        id=dataset.id_column,
        columns=stored.columns,
        left_out=dataset.excluded_columns,
        suspects={rule.columns[0]: rule.accuracy for rule in dataset.suspected_leaks},
        out_of_range=dataset.out_of_range_counts,
        repeats=len(held_out.selected),
        seed=seed,
    )

"""A study's printable page: one HTML file with its images inside, and no script."""

from base64 import b64encode
from importlib.metadata import version

from jinja2 import Environment, PackageLoader, StrictUndefined

from annotator.reports.lesions import tree
from annotator.reports.lesions.merging import StudyFindings
from annotator.reports.lesions.studies import StudyLabel
from annotator.reports.lesions.tables import compute_lengths_mm, list_study_flags
from learners.plurals import format_count

_TEMPLATES = Environment(
    loader=PackageLoader("annotator.reports.lesions", "."),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters["base64"] = lambda content: b64encode(content).decode()


def render_page(label: StudyLabel, study: StudyFindings, model_name: str) -> str:
    """Return the HTML of `study`, which names `model_name` as the source of unread findings."""
    segments = [lesion.worst.region.segment for lesion in study.lesions]
    return _TEMPLATES.get_template("page.html").render(
        label=label,
        study=study,
        flags=list_study_flags(label, study),
        model_name=model_name,
        program_version=version("angio-annotator"),
        segment_paths=tree.list_segment_paths(segments),
        marker_positions=tree.compute_marker_positions(segments),
        label_xy=tree.LABEL_XY,
        compute_lengths_mm=compute_lengths_mm,
        format_count=format_count,
    )

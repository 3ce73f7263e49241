"""A reference model of the consensus rules, independent of the code under test."""

from dataclasses import dataclass, field, replace
from itertools import count

UNCLEAR = "a mark that cannot be understood"
LESION_SITES_PX = (4, 36)


@dataclass(frozen=True)
class Statement:
    """`marks` is UNCLEAR, or the sorted (left, top) corners of the lesions."""

    reader: str
    marks: object
    time: int
    is_adjudication: bool = False
    is_correction: bool = False


@dataclass
class Annotation:
    frame_name: str
    statement: Statement
    edit: Statement | None = None

    @property
    def marks(self):
        return (self.edit or self.statement).marks


@dataclass
class DecisionModel:
    """`annotations` outlive their tasks, and are removed only when a person deletes them."""

    annotations: dict[object, Annotation] = field(default_factory=dict)
    clock: count = field(default_factory=count)

    def submit(self, key, frame_name, reader, marks, is_adjudication):
        statement = Statement(reader, marks, next(self.clock), is_adjudication)
        self.annotations[key] = Annotation(frame_name, statement)

    def update(self, key, editor, marks):
        annotation, time = self.annotations[key], next(self.clock)
        if editor == annotation.statement.reader:
            annotation.edit = None
            annotation.statement = replace(
                annotation.statement, marks=marks, time=time, is_correction=True
            )
        else:
            annotation.edit = Statement(editor, marks, time, is_adjudication=True)

    def get_labels(self):
        """Return the marks of each frame that belongs in an export, by frame name."""
        statements = {}
        for annotation in self.annotations.values():
            frame_statements = statements.setdefault(annotation.frame_name, [])
            frame_statements += filter(None, (annotation.statement, annotation.edit))
        labels = {name: decide_marks(group) for name, group in statements.items()}
        return {name: marks for name, marks in labels.items() if marks not in (None, UNCLEAR)}


def decide_marks(statements):
    """Return the marks that label a frame, UNCLEAR if it is withheld, or None if disputed."""
    statements = sorted(statements, key=lambda statement: statement.time)
    latest = {statement.reader: statement for statement in statements}
    if adjudicators := [statement.reader for statement in statements if statement.is_adjudication]:
        return latest[adjudicators[-1]].marks
    latest_statements = sorted(latest.values(), key=lambda statement: statement.time)
    if any(statement.marks == UNCLEAR for statement in latest_statements):
        return UNCLEAR
    sites = {
        tuple(left > LESION_SITES_PX[1] - 1 for left, _ in statement.marks)
        for statement in latest_statements
    }
    if len(sites) > 1:
        return None
    readers = [statement.reader for statement in statements]
    corrections = [
        statement
        for statement in latest_statements
        if statement.is_correction or readers.count(statement.reader) > 1
    ]
    return (corrections[-1] if corrections else latest_statements[0]).marks

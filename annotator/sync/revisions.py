"""Recording the annotations of one Label Studio task as revisions, each under its real author.

A Label Studio annotation has up to two sources. The first holds what its author submitted. The
second, which ends in `EDIT_SUFFIX`, holds another person's change as that person's adjudication.
Each other frame of a cine that it marks has two such sources of its own.
"""

from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

from sqlalchemy.orm import Session

from annotator.store.queries.annotations import (
    copy_annotation,
    record_annotation,
    withdraw_annotation,
)
from annotator.store.queries.ls_tasks import list_revisions
from annotator.store.tables import Annotation, Frame, QueueItem
from annotator.store.tables.annotations import MARKED_ELSEWHERE_REASON
from annotator.sync.annotation_content import fill_if_changed
from annotator.sync.cine_frames import count_images, get_frame_index, get_or_create_frame
from annotator.sync.task_hash import compute_task_hash
from annotator.workspace import WorkspaceContext
from backend.messages import LsAnnotation, LsTaskState
from backend.project import LsProject
from backend.results.parser import group_items_by_image

# Stored values, in `Annotation.source` and `Annotation.withheld_reasons`.
EDIT_SUFFIX = "/edit"
FRAME_SEPARATOR = "#"
IMAGE_REPLACED_REASON = "the task's image was replaced after this annotation was made"


def format_task_source(project: LsProject, ls_task_id: int) -> str:
    """Return the prefix of the sources of a task's annotations."""
    return f"{project.id}.{project.created_at}/{ls_task_id}/"


def get_base_source(source: str) -> str:
    """Return the part of `source` that all the rows of one Label Studio annotation share."""
    return source.removesuffix(EDIT_SUFFIX).partition(FRAME_SEPARATOR)[0]


@dataclass(frozen=True)
class _Submission:
    """A Label Studio annotation that is no skip. `is_restored` if this database created it."""

    ls_annotation: LsAnnotation
    source: str
    author: str
    is_restored: bool


@dataclass(frozen=True)
class _FrameContent:
    """The part of a Label Studio annotation that concerns `frame`, with reasons to withhold it."""

    frame: Frame
    source: str
    ls_annotation: LsAnnotation
    faults: Sequence[str] = ()


class RevisionRecorder:
    """Compares a Label Studio task with the stored revisions of its queue item."""

    def __init__(
        self,
        workspace: WorkspaceContext,
        session: Session,
        project: LsProject,
        queue_item: QueueItem,
    ) -> None:
        self._workspace = workspace
        self._session = session
        self._project = project
        self._queue_item = queue_item
        revisions = list_revisions(session, queue_item)
        self._revisions_by_id = {revision.id: revision for revision in revisions}
        self._active_by_source = {
            revision.source: revision
            for revision in revisions
            if revision.is_current and not revision.is_withdrawn
        }

    def record_task(self, ls_task: LsTaskState, *, is_image_replaced: bool) -> set[str]:
        """Record what changed in `ls_task`, and withdraw the annotations that were deleted from it.

        Args:
            is_image_replaced: Whether the annotations were drawn on another frame than the item's.

        Returns:
            The authors of the task's annotations.
        """
        submissions = list(self._resolve_submissions(ls_task))
        queue_item = self._queue_item
        compute_hash = partial(compute_task_hash, self._project, ls_task, queue_item)
        if is_image_replaced:
            sources = self._record_submissions(submissions, is_image_replaced=True)
            self._withdraw_missing(self._active_by_source, sources)
        elif queue_item.ls_task_hash != compute_hash(self._revisions_by_id.values()):
            sources = self._record_submissions(submissions, is_image_replaced=False)
            self._withdraw_missing(self._active_by_source, sources)
            queue_item.ls_task_hash = compute_hash(list_revisions(self._session, queue_item))
        return {submission.author for submission in submissions}

    def record_newer_annotation(self, ls_task: LsTaskState) -> None:
        """Record the one annotation of `ls_task`, unless it is a skip or is stored already.

        The task's other annotations are unknown, so they are not withdrawn.
        """
        for submission in self._resolve_submissions(ls_task):
            revisions = [
                revision
                for revision in self._revisions_by_id.values()
                if get_base_source(revision.source) == submission.source
            ]
            saved_at = submission.ls_annotation.updated_at
            if all(revision.annotated_at < saved_at for revision in revisions):
                sources = self._record_submissions([submission], is_image_replaced=False)
                self._withdraw_missing({revision.source for revision in revisions}, sources)

    def _resolve_submissions(self, ls_task: LsTaskState) -> Iterator[_Submission]:
        for ls_annotation in ls_task.annotations:
            if not ls_annotation.is_skipped:
                original = self._find_restored_original(ls_annotation)
                source, author = self._resolve_source(ls_task, ls_annotation, original)
                yield _Submission(ls_annotation, source, author, is_restored=original is not None)

    def _record_submissions(
        self, submissions: Sequence[_Submission], *, is_image_replaced: bool
    ) -> set[str]:
        """Return the sources that `submissions` have content for."""
        sources = set()
        for submission in submissions:
            ls_annotation, author = submission.ls_annotation, submission.author
            if is_image_replaced:
                sources.add(submission.source)
                self._record_withheld(submission.source, author, ls_annotation)
                continue
            for content in self._split_by_frame(submission.source, ls_annotation):
                sources.add(content.source)
                if not submission.is_restored or ls_annotation.editor:
                    self._record_if_changed(content, author)
        return sources

    def _withdraw_missing(self, checked_sources: Container[str], sources: Container[str]) -> None:
        for source, annotation in self._active_by_source.items():
            if source in checked_sources and source.removesuffix(EDIT_SUFFIX) not in sources:
                withdraw_annotation(self._session, annotation)

    def _split_by_frame(self, source: str, ls_annotation: LsAnnotation) -> Iterator[_FrameContent]:
        """Yield the content of the task's own frame, and that of each other frame with a mark.

        A frame that was only looked at is no negative. Nor is the task's own, if the reader left it
        empty and outlined a lesion on another.
        """
        task_frame, control = self._queue_item.frame, self._project.control
        if not (control.has_image_list and task_frame.is_in_cine):
            yield _FrameContent(task_frame, source, ls_annotation)
            return
        items_by_image = group_items_by_image(ls_annotation.items)
        own_items, faults, has_other_outline = items_by_image.pop(0, []), [], False
        for image_index, items in sorted(items_by_image.items()):
            if not 0 < image_index < count_images(task_frame):
                faults.append(f"a mark is on image {image_index}, which the task does not have")
                continue
            parsed = control.parse_annotation(items, task_frame.size_hw)
            if parsed.regions or parsed.faults:
                has_other_outline |= bool(parsed.regions) or not parsed.is_unreadable
                yield _FrameContent(
                    get_or_create_frame(self._workspace, self._session, task_frame, image_index),
                    f"{source}{FRAME_SEPARATOR}{get_frame_index(task_frame, image_index)}",
                    replace(ls_annotation, items=items, lead_time_s=None),
                )
        own_parsed = control.parse_annotation(own_items, task_frame.size_hw)
        if has_other_outline and not (own_parsed.regions or own_parsed.faults):
            faults.append(MARKED_ELSEWHERE_REASON)
        yield _FrameContent(task_frame, source, replace(ls_annotation, items=own_items), faults)

    def _find_restored_original(self, ls_annotation: LsAnnotation) -> Annotation | None:
        """Return the row that `ls_annotation` was restored from after its project was lost."""
        # In a task that a user imported, `import_id` does not refer to this database.
        if self._queue_item.is_discovered or ls_annotation.import_id is None:
            return None
        return self._revisions_by_id.get(ls_annotation.import_id)

    def _resolve_source(
        self, ls_task: LsTaskState, ls_annotation: LsAnnotation, original: Annotation | None
    ) -> tuple[str, str]:
        """Return the annotation's source and its author."""
        if original:
            source = get_base_source(original.source)
            return source, self._active_by_source.get(source, original).reader
        source = f"{format_task_source(self._project, ls_task.id)}{ls_annotation.id}"
        # Task and annotation ids are both reused. Only sources that 0.3.0 stored lack the item id.
        if all(revision.source != source for revision in self._revisions_by_id.values()):
            source += f"@{self._queue_item.id}"
        return source, ls_annotation.reader

    def _record_if_changed(self, content: _FrameContent, author: str) -> None:
        source, ls_annotation = content.source, content.ls_annotation
        session, saved_at = self._session, ls_annotation.updated_at
        edit = self._active_by_source.get(source + EDIT_SUFFIX)
        latest = edit or self._active_by_source.get(source)
        is_adjudication = ls_annotation.is_ground_truth or (
            self._queue_item.is_adjudication and content.frame.id == self._queue_item.frame_id
        )
        annotation = self._create_annotation(source, author)
        annotation.frame_id = content.frame.id
        annotation.was_edited = ls_annotation.editor is not None
        if latest and latest.annotated_at == saved_at:
            if latest.withheld_reasons == [IMAGE_REPLACED_REASON]:
                return
            # Nobody has saved it since, so any difference comes from a changed label config.
            annotation.source, annotation.reader = latest.source, latest.reader
        elif ls_annotation.editor not in (None, author):
            annotation.source = source + EDIT_SUFFIX
            annotation.reader = ls_annotation.editor or author
        annotation.is_adjudication = is_adjudication or annotation.source != source
        control = self._project.control
        if fill_if_changed(
            self._workspace, session, control, annotation, ls_annotation, latest, content.faults
        ):
            record_annotation(session, annotation)
            if edit and annotation.source == source:
                withdraw_annotation(session, edit)
        elif latest and latest is not edit and latest.is_adjudication != is_adjudication:
            toggled = copy_annotation(
                latest, is_adjudication=is_adjudication, annotated_at=saved_at
            )
            record_annotation(session, toggled)

    def _record_withheld(self, source: str, author: str, ls_annotation: LsAnnotation) -> None:
        annotation = self._create_annotation(source, author)
        annotation.regions = {}
        annotation.withheld_reasons = [IMAGE_REPLACED_REASON]
        annotation.annotated_at = ls_annotation.updated_at
        record_annotation(self._session, annotation)

    def _create_annotation(self, source: str, reader: str) -> Annotation:
        return Annotation(
            task=self._queue_item.task,
            frame_id=self._queue_item.frame_id,
            queue_item_id=self._queue_item.id,
            source=source,
            reader=reader,
        )

"""Who adjudicates a disputed frame, and the note that describes the dispute."""

from datetime import timedelta

from sqlalchemy.orm import Session

from annotator.store.queries.annotations import get_latest_per_reader, list_active_annotations
from annotator.store.queries.disputes import has_annotations
from annotator.store.tables import Annotation, QueueItem, get_utc_now
from annotator.workspace import WorkspaceContext
from backend.messages import LsTaskState
from backend.project import LsProject
from learners.regions import Region
from learners.shapes import SizeHW
from learners.tasks import Task

ADJUDICATION_TIMEOUT = timedelta(days=1)


def list_excluded_readers(
    workspace: WorkspaceContext, project: LsProject, queue_item: QueueItem
) -> list[str]:
    """Return the disputing readers, if a third reader can adjudicate `queue_item` instead.

    An adjudication that was abandoned once has a rank above 0, and is open to everyone.
    """
    if not queue_item.is_from_dispute or queue_item.rank > 0:
        return []
    with workspace.sessions() as session:
        annotations = _list_disputed_annotations(session, queue_item)
        readers = _list_readers(workspace, session, project)
    disputants = {annotation.reader for annotation in annotations}
    return sorted(readers & disputants) if readers - disputants else []


def is_abandoned(
    workspace: WorkspaceContext, session: Session, project: LsProject, ls_task: LsTaskState
) -> bool:
    """Return whether every reader skipped `ls_task`, or its first skip has timed out."""
    skips = [annotation for annotation in ls_task.annotations if annotation.is_skipped]
    if get_utc_now() - min(skip.created_at for skip in skips) > ADJUDICATION_TIMEOUT:
        return True
    return _list_readers(workspace, session, project) <= {skip.reader for skip in skips}


def describe_disputed_annotations(session: Session, queue_item: QueueItem) -> str:
    """Return one sentence for each reader of the item's frame, saying what that reader marked."""
    sentences = []
    for annotation in _list_disputed_annotations(session, queue_item):
        descriptions = dict.fromkeys(
            _describe_region(queue_item.task, region, queue_item.frame.size_hw)
            for region in annotation.regions.values()
        )
        sentences.append(f"{annotation.reader} marked {'; '.join(descriptions) or 'nothing'}.")
    return " ".join(sentences)


def _describe_region(task: Task, region: Region, size_hw: SizeHW) -> str:
    if task is not Task.STENOSIS:
        return region.label
    height, width = size_hw
    centroid = region.shape.geometry().centroid
    grade = f" ({region.grade.caption})" if region.grade else ""
    position = f"{centroid.x / width:.0%} from the left, {centroid.y / height:.0%} from the top"
    return f"a {'stent' if region.is_stent else region.label}{grade} {position}"


def _list_disputed_annotations(session: Session, queue_item: QueueItem) -> list[Annotation]:
    annotations = list_active_annotations(session, queue_item.task, queue_item.frame_id)
    return get_latest_per_reader(annotations)


def _list_readers(workspace: WorkspaceContext, session: Session, project: LsProject) -> set[str]:
    """Return every account's email. The owner may only administer, so counts once it annotates."""
    emails = project.client.list_user_emails()
    owner_email = workspace.secrets.email
    return emails if has_annotations(session, owner_email) else emails - {owner_email}

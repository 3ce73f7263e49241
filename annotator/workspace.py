"""The workspace directory: its settings, secrets, database, file layout and locks."""

import hmac
import os
import secrets
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from filelock import FileLock, Timeout
from pydantic import BaseModel, Field, ValidationError
from sqlalchemy import Engine
from sqlalchemy.orm import sessionmaker

from annotator.distributed.cluster import RayCluster
from annotator.imaging.cine_previews import write_previews
from annotator.imaging.cine_storage import write_cine
from annotator.imaging.images import read_grey_png, write_grey_png
from annotator.settings import (
    Settings,
    apply_device_setting,
    read_settings,
    render_settings_template,
)
from annotator.store.database import DATABASE_FILE_NAME, open_file_database, open_server_database
from annotator.store.queries.models import install_starter_models
from annotator.store.tables import Frame
from learners.errors import UserError
from learners.files import write_atomically
from learners.shapes import Image

if TYPE_CHECKING:
    from learners.model_input import ModelInput

OWNER_EMAIL = "owner@annotator.localhost"
SETTINGS_FILE_NAME = "annotator.toml"
SECRETS_FILE_NAME = "secrets.json"
LOCK_TIMEOUT_S = 0.5
PSEUDONYM_LENGTH = 24


def resolve_workspace_directory(directory: Path | None) -> Path:
    """Return `directory` if given, else `$ANNOTATOR_WORKSPACE`, else `./workspace`."""
    return directory or Path(os.environ.get("ANNOTATOR_WORKSPACE") or "workspace")


def is_workspace(directory: Path) -> bool:
    """Return whether `directory` holds a workspace, even one missing its secrets or database."""
    return any((directory / name).exists() for name in (SECRETS_FILE_NAME, DATABASE_FILE_NAME))


def compute_pseudonym(key: str, kind: str, identifier: str | bytes) -> str:
    """Return the truncated HMAC of `identifier` under `key`. `kind` separates namespaces."""
    if isinstance(identifier, str):
        identifier = identifier.encode(errors="surrogateescape")
    message = kind.encode() + b":" + identifier
    return hmac.new(key.encode(), message, "sha256").hexdigest()[:PSEUDONYM_LENGTH]


class Pseudonymizer(Protocol):
    """The holder of a pseudonym key: a workspace, or the user's key file without one."""

    def pseudonymize(self, kind: str, identifier: str | bytes) -> str:
        """Return a deterministic keyed hash of `identifier`."""


class ExternalProjectConfig(BaseModel):
    """A project on an existing Label Studio. The field names are keys of `secrets.json`.

    Attributes:
        address: The server's base URL.
        project: The project's id.
        label: The project's name for a stenosis, as version 0.3.0 stored it.
        prefill: Whether to keep the project's model version set to the served model's.
    """

    address: str
    token: str = Field(repr=False)
    project: int
    label: str | None = None
    prefill: bool = False


class Secrets(BaseModel):
    """The content of `secrets.json`.

    Attributes:
        password: The password of the Label Studio account `email`.
        token: Authenticates requests to Label Studio.
        backend: Authenticates Label Studio's requests to the backend, and cluster nodes.
        hash_key: The HMAC key of all pseudonyms and frame keys.
        joined: The external project, if the workspace has one.
    """

    email: str = OWNER_EMAIL
    password: str = Field(default_factory=partial(secrets.token_hex, 10), repr=False)
    token: str = Field(default_factory=partial(secrets.token_hex, 20), repr=False)
    backend: str = Field(default_factory=partial(secrets.token_hex, 20), repr=False)
    hash_key: str = Field(default_factory=partial(secrets.token_hex, 32), repr=False)
    joined: ExternalProjectConfig | None = None


class WorkspaceContext:
    """An open workspace, which is created and migrated as needed.

    Args:
        directory: The workspace directory.
        **flags: Settings that override the environment and `annotator.toml`. None is ignored.
    """

    def __init__(self, directory: Path, **flags: object) -> None:
        self.directory = directory.resolve()
        self.images_directory = self.directory / "images"
        self.models_directory = self.directory / "models"
        self.label_studio_directory = self.directory / "label-studio"
        self.secrets_file = self.directory / SECRETS_FILE_NAME
        self.port_file = self.directory / "locks" / "port"
        for name in ("", "images", "models", "locks", "logs"):
            (self.directory / name).mkdir(mode=0o700, parents=True, exist_ok=True)
        with self.get_lock("open"):
            self.secrets = self._load_secrets()
            self.settings = self._load_settings(flags)
            apply_device_setting(self.settings)
            self.engine = self._open_database()
            # By default, each UPDATE and DELETE would test its WHERE on every loaded object.
            options = {"synchronize_session": "fetch"}
            self.sessions = sessionmaker(
                self.engine, expire_on_commit=False, execution_options=options
            )
            with self.sessions.begin() as session:
                install_starter_models(session, self.models_directory)
            # No starter was copied, so the database already had deployments.
            if self._is_new():
                raise UserError(
                    "the database at database_url belongs to another workspace "
                    f"than {self.directory}"
                )

    @property
    def cluster(self) -> RayCluster:
        return RayCluster(self.settings.cluster, self.secrets.backend)

    def pseudonymize(self, kind: str, identifier: str | bytes) -> str:
        """Return a deterministic keyed hash of `identifier`. `kind` separates namespaces."""
        return compute_pseudonym(self.secrets.hash_key, kind, identifier)

    def get_image_path(self, frame_key: str) -> Path:
        return self.images_directory / frame_key[:2] / f"{frame_key}.png"

    def get_preview_directory(self, series_id: str) -> Path:
        """Return the directory of a cine's frames for the browser."""
        return self.images_directory / series_id[:2] / series_id

    def get_video_path(self, series_id: str) -> Path:
        """Return the path of the video that version 0.3.0 wrote for a queued cine."""
        return self.images_directory / series_id[:2] / f"{series_id}.webm"

    def get_cine_path(self, series_id: str) -> Path:
        return self.directory / "cines" / series_id[:2] / f"{series_id}.cine"

    def get_volume_path(self, series_id: str) -> Path:
        return self.directory / "volumes" / series_id[:2] / f"{series_id}.npy"

    def read_frame(self, frame: Frame) -> Image:
        """Return the frame's 8-bit pixels."""
        return self.create_frame_loader(frame)()

    def read_model_input(self, frame: Frame) -> ModelInput:
        """Return the frame's pixels or, for a CT slice, the `Slice` that refers to its volume."""
        from learners.model_input import get_model_input

        return get_model_input(self.create_frame_loader(frame))

    def create_frame_loader(self, frame: Frame) -> Callable[[], Image]:
        """Return a picklable callable that reads the frame's pixels."""
        if frame.is_slice:
            from annotator.imaging.volumes.storage import load_stack
            from learners.ct.slices import Slice

            return Slice(load_stack(self.get_volume_path(frame.series_id)), frame.frame_index)
        return partial(read_grey_png, self.get_image_path(frame.key))

    def write_image(self, frame_key: str, image: Image) -> None:
        path = self.get_image_path(frame_key)
        path.parent.mkdir(exist_ok=True)
        write_grey_png(image, path)

    def replace_cine(self, series_id: str, images: Sequence[Image]) -> None:
        """Overwrite a stored cine and its copies, the copies first so that a retry finds them."""
        self.get_video_path(series_id).unlink(missing_ok=True)
        with write_atomically(self.get_cine_path(series_id)) as partial_path:
            write_cine(images, partial_path)
            if (preview_directory := self.get_preview_directory(series_id)).exists():
                write_previews(partial_path, preview_directory)

    def get_lock(self, name: str) -> FileLock:
        """Return the inter-process lock called `name`, which is released if its holder dies."""
        return FileLock(self.directory / "locks" / name)

    @contextmanager
    def hold_lock(self, name: str, busy_message: str) -> Iterator[None]:
        """Hold the lock `name`, or raise `UserError(busy_message)` if it is already held."""
        try:
            acquired_lock = self.get_lock(name).acquire(timeout=LOCK_TIMEOUT_S)
        except Timeout:
            raise UserError(busy_message) from None
        with acquired_lock:
            yield

    def is_locked(self, name: str) -> bool:
        try:
            with self.get_lock(name).acquire(blocking=False):
                return False
        except Timeout:
            return True

    def save_external_project(self, config: ExternalProjectConfig) -> None:
        """Store `config` in `secrets.json`, so that a later `up` needs no options."""
        if config != self.secrets.joined:
            self.secrets.joined = config
            self._write_secrets(self.secrets)

    def _is_new(self) -> bool:
        return not any(self.models_directory.iterdir())

    def _load_settings(self, flags: dict[str, object]) -> Settings:
        path = self.directory / SETTINGS_FILE_NAME
        if not path.exists():
            path.touch(mode=0o600)
            path.write_text(render_settings_template())
        return read_settings(path, **flags)

    def _open_database(self) -> Engine:
        path = self.directory / DATABASE_FILE_NAME
        if self.settings.database_url:
            return open_server_database(self.settings.database_url, sqlite_path=path)
        if not path.exists() and not self._is_new():
            raise UserError(f"{path} is missing; restore it from a backup, or set database_url")
        return open_file_database(path)

    def _load_secrets(self) -> Secrets:
        if not self.secrets_file.exists() and self._is_new():
            self._write_secrets(Secrets())
        try:
            return Secrets.model_validate_json(self.secrets_file.read_bytes())
        except ValidationError, FileNotFoundError:
            raise UserError(
                f"{self.secrets_file} is missing or damaged; restore it from a backup"
            ) from None

    def _write_secrets(self, content: Secrets) -> None:
        """Write atomically: without `hash_key`, no added file could be recognised again."""
        with write_atomically(self.secrets_file) as temporary_path:
            temporary_path.touch(mode=0o600)
            temporary_path.write_text(content.model_dump_json(indent=2, exclude_none=True) + "\n")

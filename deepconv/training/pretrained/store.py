"""The folder of a run from a pretrained net, which keeps the result of each step."""

import contextlib
import dataclasses
import io
import shutil
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np

from deepconv import files
from deepconv.model import Predictor, storage
from deepconv.training.distributed import messages
from deepconv.training.runs import folders, identity

STEPS = "transfer"
FEATURES = "features"
Arrays = dict[str, Any]


@dataclasses.dataclass(frozen=True)
class Store:
    """Where a run with these settings is kept. Without a folder, nothing is."""

    folder: Path | None
    settings: identity.Identity

    @contextlib.contextmanager
    def claimed(self, members: int) -> Iterator[None]:
        """Holds the folder. Refuses other work in it, or a model of more nets than `members`."""
        with contextlib.ExitStack() as lock:
            with messages.together():
                if own := self._own:
                    lock.enter_context(folders.locked(own))
                    self._check(own, members)
            try:
                yield
            except FloatingPointError:
                if own:
                    folders.mark_diverged(own)
                raise

    def path(self, name: str) -> Path | None:
        """Where a step keeps its files."""
        return self.folder and self.folder / STEPS / name

    def kept(self, name: str, compute: Callable[[], Arrays]) -> Arrays:
        """What `compute` gives, now or in an earlier call. A damaged file is made anew."""
        if path := self.path(f"{name}.npz"):
            with contextlib.suppress(FileNotFoundError, EOFError, ValueError, zipfile.BadZipFile):
                return _unpacked(path.read_bytes())
        content = _packed(compute())
        if path and self.folder:
            # Until there is a result, the folder stays free for other settings.
            folders.write_identity(self.folder, self.settings)
            files.write_bytes(path, content)
        return _unpacked(content)

    def shared(self, name: str, compute: Callable[[], Arrays]) -> Arrays:
        """`kept` by the first process of a job, for all of them, so that they choose alike."""
        with messages.together():
            content = _packed(self.kept(name, compute)) if jax.process_index() == 0 else b""
        return _unpacked(messages.gather_bytes(content)[0])

    def save(self, model: Predictor) -> None:
        """Deletes the features too: the folder will be passed on, and they describe each image."""
        with messages.together():
            if own := self._own:
                model.save(own, overwrite=True)
                for path in own.glob(f"{STEPS}/*{FEATURES}-*"):
                    path.unlink()

    @property
    def _own(self) -> Path | None:
        return self.folder if jax.process_index() == 0 else None

    def _check(self, folder: Path, members: int) -> None:
        if (stored := folders.stored_identity(folder)) and not folders.has_diverged(folder):
            identity.check_settings(folder, stored, self.settings)
            saved = storage.read_description(folder) if folders.is_finished(folder) else {}
            if len(saved.get("members", ())) > members:
                raise ValueError(
                    f"{folder} holds a larger committee; ask for at least as many members, or"
                    " choose another folder"
                )
            return
        if stored and stored.keys() == self.settings.keys():  # such a run as this, which diverged
            shutil.rmtree(folder / STEPS, ignore_errors=True)  # a killed call may have done so
        if (folder / STEPS).exists():
            raise FileExistsError(f"{folder} already has a {STEPS!r}; choose another folder")
        if stored:
            folders.set_aside(folder)


def _packed(arrays: Arrays) -> bytes:
    np.savez(content := io.BytesIO(), **arrays)
    return content.getvalue()


def _unpacked(content: bytes) -> Arrays:
    return dict(np.load(io.BytesIO(content)))

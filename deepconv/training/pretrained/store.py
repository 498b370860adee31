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
        with folders.claimed(self.folder, lambda folder: self._check(folder, members)):
            try:
                yield
            except FloatingPointError:
                if own := folders.own(self.folder):
                    folders.mark_diverged(own)
                raise

    def path(self, name: str) -> Path | None:
        """Where a step keeps its files."""
        return self.folder and self.folder / STEPS / name

    def kept(self, name: str, compute: Callable[[], Arrays]) -> Arrays:
        """What `compute` gives, now or in an earlier call. A damaged file is made anew."""
        if earlier := self._read(name):
            return earlier
        content = _packed(compute())
        if (path := self.path(f"{name}.npz")) and self.folder:
            # Until there is a result, the folder stays free for other settings.
            folders.write_identity(self.folder, self.settings)
            files.write_bytes(path, content)
        return _unpacked(content)

    def shared(self, name: str, compute: Callable[[], Arrays]) -> Arrays:
        """`kept` by the first process of a job, for all of them, so that they choose alike."""
        return _from_first_process(lambda: self.kept(name, compute))

    def earlier(self, name: str) -> Arrays:
        """What `shared` has kept under `name`; empty if it has not."""
        return _from_first_process(lambda: self._read(name))

    def save(self, model: Predictor) -> None:
        """Deletes the features too: the folder will be passed on, and they describe each image."""
        with messages.together():
            if own := folders.own(self.folder):
                model.save(own, overwrite=True)
                for path in own.glob(f"{STEPS}/*{FEATURES}-*"):
                    path.unlink()

    def discard(self, name: str) -> None:
        """Deletes the folder of a step."""
        with messages.together():
            if (path := folders.own(self.path(name))) and path.exists():
                shutil.rmtree(path)

    def _read(self, name: str) -> Arrays:
        if path := self.path(f"{name}.npz"):
            with contextlib.suppress(FileNotFoundError, EOFError, ValueError, zipfile.BadZipFile):
                return _unpacked(path.read_bytes())
        return {}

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


def _from_first_process(find: Callable[[], Arrays]) -> Arrays:
    with messages.together():
        content = _packed(find()) if jax.process_index() == 0 else b""
    return _unpacked(messages.gather_bytes(content)[0])


def _packed(arrays: Arrays) -> bytes:
    np.savez(content := io.BytesIO(), **arrays)
    return content.getvalue()


def _unpacked(content: bytes) -> Arrays:
    return dict(np.load(io.BytesIO(content)))

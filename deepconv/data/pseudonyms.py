"""Keyed hashes of names, which say nothing to anyone who lacks the user's own key.

A plain or a slow hash would not hide a patient's number from someone who tries them all. The key is
random, and lies in the user's folder for application data, never in a model's.
"""

import contextlib
import hmac
import secrets
import tempfile
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import platformdirs

_KEY_BYTES = 32


def of(kind: str, names: Iterable[str]) -> np.ndarray:
    """A uint64 for each name of some kind; none at all, if no key can be kept."""
    key = _key()
    texts = (f"{kind}\0{name}".encode(errors="surrogatepass") for name in names if key)
    return np.frombuffer(b"".join(hmac.digest(key, text, "sha256")[:8] for text in texts), "<u8")


def _key() -> bytes:
    try:
        path = platformdirs.user_data_path("deepconv") / "groups.key"
    except RuntimeError:  # The user has no home folder, as in some containers.
        return b""
    with contextlib.suppress(OSError):
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.NamedTemporaryFile(dir=path.parent) as private:
                private.write(secrets.token_bytes(_KEY_BYTES))
                private.flush()
                path.hardlink_to(Path(private.name))  # fails if another process was first
    with contextlib.suppress(OSError):
        return key if len(key := path.read_bytes()) == _KEY_BYTES else b""
    return b""

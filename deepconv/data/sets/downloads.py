"""Fetches a publisher's files, with checksums, when they are not in place."""

import collections
import dataclasses
import hashlib
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import IO

from deepconv import files
from deepconv.data.io import archives

SAMPLE_SUFFIX = "_sample"
TIMEOUT_SECONDS = 30
PAUSE_SECONDS = 1
_TRIES = 3  # of one mirror in a row, with no progress
_CHUNK_BYTES = 1 << 16
_MOST_BYTES = 1 << 31  # over any published file, to stop a server that never does


@dataclasses.dataclass(frozen=True)
class Download:
    """A published file.

    Attributes:
        name: The file's name.
        checksum: "sha256:..." or "md5:...".
        mirrors: Addresses of the folders that hold it, in the order to try them.
    """

    name: str
    checksum: str
    mirrors: tuple[str, ...]


def read_or_fetch[T](
    folder: Path,
    names: Sequence[str],
    parse: Callable[[IO[bytes]], T],
    downloads: Sequence[Download],
) -> list[T]:
    """Parses the named files, downloading what holds them if they are not under the folder."""
    found = archives.read_files(folder, names, parse)
    if missing := [name for name in names if name not in found]:
        # A download named after a file that was found has nothing more to give.
        fetch(folder, [one for one in downloads if one.name.removesuffix(".gz") not in found])
        found |= archives.read_files(folder, missing, parse)
    if missing := [name for name in names if name not in found]:
        raise FileNotFoundError(
            f"{', '.join(missing)} not found in {folder}. Delete the incomplete files there "
            "to have them downloaded again."
        )
    return [found[name] for name in names]


def fetch(folder: Path, downloads: Sequence[Download]) -> None:
    """Downloads the files that the folder lacks. Only a file with the right checksum is kept."""
    import filelock

    if folder.name.endswith(SAMPLE_SUFFIX):
        raise FileNotFoundError(
            f"{folder} lacks the files for this. A sample is never downloaded: put a part of the "
            "set there in the publisher's format, or load the whole set."
        )
    missing = [download for download in downloads if not (folder / download.name).exists()]
    for index, download in enumerate(missing):
        files.check_writable(folder, "choose another data folder")
        folder.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(folder.parent / f".{folder.name}.lock"):
            failures = [] if (folder / download.name).exists() else _try_mirrors(folder, download)
        if failures:
            addresses = [one.mirrors[0] + one.name for one in missing[index:]]
            raise FileNotFoundError(
                "\n  ".join([f"Could not download {download.name}:", *failures])
                + "\n  ".join([f"\nTry again, or put these files in {folder}:", *addresses])
            )


def _try_mirrors(folder: Path, download: Download) -> list[str]:
    """Takes the mirrors in turn for as long as the file grows, each from where the last stopped.

    Returns:
        What last went wrong at each mirror, or nothing once the file is whole.
    """
    partial = folder / f".{download.name}{files.PARTIAL}"
    partial.touch()
    algorithm, _, checksum = download.checksum.rpartition(":")
    queue = collections.deque(mirror + download.name for mirror in download.mirrors)
    failures: dict[str, str] = {}
    setbacks, furthest = collections.Counter[str](), collections.Counter[str]()
    restarted = set()
    while queue:
        url, start = queue.popleft(), partial.stat().st_size
        time.sleep(PAUSE_SECONDS * setbacks[url] ** 2)
        try:
            resumed = _append(url, partial)
        except (_Interrupted, ValueError) as error:
            failures[url] = str(error)
            setbacks[url] += 1
            if (size := partial.stat().st_size) > max(start, furthest[url]):
                setbacks[url], furthest[url] = 0, size
            if isinstance(error, _Interrupted) and setbacks[url] < _TRIES:
                queue.append(url)
            continue
        with partial.open("rb") as file:
            digest = hashlib.file_digest(file, algorithm or "sha256").hexdigest()
        if digest == checksum:
            partial.replace(folder / download.name)
            return []
        partial.write_bytes(b"")
        # If it only added to what was there, the fault may have lain in that.
        if resumed and url not in restarted:
            restarted.add(url)
            furthest[url] = 0
            queue.appendleft(url)
        failures[url] = "wrong checksum"
    if partial.stat().st_size < _CHUNK_BYTES:  # More is worth resuming from, on the next run.
        partial.unlink()
    return [f"{url}: {failure}" for url, failure in failures.items()]


class _Interrupted(Exception):
    """A mirror may deliver if it is asked again. One that never will gives a ValueError."""


def _append(url: str, partial: Path) -> bool:
    """Fetches the rest of a file. Returns whether what was there before has been kept."""
    import requests
    import tqdm
    import urllib3

    start = partial.stat().st_size
    headers = {"Accept-Encoding": "identity"} | ({"Range": f"bytes={start}-"} if start else {})
    try:
        with requests.get(url, headers=headers, stream=True, timeout=TIMEOUT_SECONDS) as response:
            status = response.status_code
            if status == 416 and start:  # Nothing is left to fetch.
                return True
            if status not in (200, 206):
                is_passing = status in (408, 429) or status >= 500
                raise (_Interrupted if is_passing else ValueError)(f"{status} {response.reason}")
            start *= status == 206
            left = response.raw.length_remaining
            total = left and start + left
            how = {"unit": "B", "unit_scale": True, "disable": None}
            with (
                partial.open("ab" if start else "wb") as file,
                tqdm.tqdm(desc=url.rpartition("/")[2], total=total, initial=start, **how) as bar,
            ):
                while file.tell() < _MOST_BYTES and (chunk := response.raw.read1(_CHUNK_BYTES)):
                    bar.update(file.write(chunk))
    except ValueError:  # First: an unusable proxy or address is a RequestException too.
        raise
    except (requests.RequestException, urllib3.exceptions.HTTPError) as error:
        raise _Interrupted(error) from None
    return start > 0

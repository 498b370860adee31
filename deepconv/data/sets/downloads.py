"""Fetches a publisher's files, with checksums, when they are not in place."""

import dataclasses
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import IO, TypeVar

from deepconv.data.io import archives

T = TypeVar("T")
SAMPLE_SUFFIX = "_sample"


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


def read_or_fetch(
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
    if folder.name.endswith(SAMPLE_SUFFIX):
        raise FileNotFoundError(
            f"{folder} lacks the files for this. A sample is never downloaded: put a part of the "
            "set there in the publisher's format, or load the whole set."
        )
    missing = [download for download in downloads if not (folder / download.name).exists()]
    for index, download in enumerate(missing):
        if failures := _try_mirrors(folder, download):
            addresses = [one.mirrors[0] + one.name for one in missing[index:]]
            raise FileNotFoundError(
                "\n  ".join([f"Could not download {download.name}:", *failures])
                + "\n  ".join([f"\nGet these files and put them in {folder}:", *addresses])
            )


def _try_mirrors(folder: Path, download: Download) -> list[str]:
    """Returns what went wrong at each mirror, or nothing once one has delivered."""
    import pooch

    downloader = pooch.HTTPDownloader(progressbar=True, chunk_size=1 << 16, timeout=30)
    failures = []
    for mirror in download.mirrors:
        url = mirror + download.name
        try:
            pooch.retrieve(url, download.checksum, download.name, folder, downloader=downloader)
        except OSError as error:  # First: an unusable proxy or address is a ValueError too.
            failures.append(f"{url}: {error}")
        except ValueError:
            failures.append(f"{url}: wrong checksum")
        else:
            return []
    return failures

"""Finds a pretrained network's files, in a folder or on the Hugging Face hub."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

HUB_PREFIX = "hf:"
CONFIG = "config.json"
WEIGHTS = "model.safetensors"
CARD = "README.md"
_EXAMPLE = f"{HUB_PREFIX}timm/resnet18.a1_in1k"
_MOST_SECONDS_TO_ANSWER = 300
_PICKLED_WEIGHTS = "pytorch_model.bin"  # never opened, but a sign that the wrong file was brought


def recognizes(source: Path) -> bool:
    """Whether `source` is a name on the hub, or a folder with timm's files."""
    has_weights = any((source / name).is_file() for name in (WEIGHTS, _PICKLED_WEIGHTS))
    return has_weights or _repository(source) is not None


def find(source: Path, name: str) -> Path:
    """The file `name` of `source`. One on the hub is downloaded once, into the hub's cache.

    Raises:
        FileNotFoundError: If there is no such file or repository.
        ConnectionError: If it is not in the cache and cannot be downloaded.
    """
    if (repository := _repository(source)) is not None:
        return _downloaded(repository, name)
    if not (source / name).is_file():
        raise FileNotFoundError(f"{source} has no {name}; copy it there from the model's page")
    return source / name


def needs_download(source: Path) -> bool:
    """Whether `source` is on the hub, and not yet in its cache."""
    repository = _repository(source)
    return repository is not None and not all(_cached(repository, n) for n in (CONFIG, WEIGHTS))


def check_hub(source: Path, *, seconds: int) -> None:
    """Raises as `find` does, unless the hub answers for `source` within so many seconds."""
    if (repository := _repository(source)) is not None:
        _ask_for(repository, CONFIG, seconds)


def what_to_bring(source: Path) -> str:
    """In words, the files that stand in for a name on the hub."""
    page = f"https://huggingface.co/{_repository(source)}/tree/main"
    return f"{CONFIG}, {WEIGHTS} and {CARD} from {page} in one folder"


def _repository(source: Path) -> str | None:
    text = source.as_posix()
    return text.removeprefix(HUB_PREFIX) if text.startswith(HUB_PREFIX) else None


def _cached(repository: str, name: str) -> Path | None:
    import huggingface_hub as hub  # slow to import

    if repository.count("/") != 1:
        raise ValueError(f"a name on the hub has two parts, as in {_EXAMPLE}")
    found = hub.try_to_load_from_cache(repository, name)
    return Path(found) if isinstance(found, str) else None


def _downloaded(repository: str, name: str) -> Path:
    import huggingface_hub as hub

    if cached := _cached(repository, name):
        return cached
    _ask_for(repository, name, _MOST_SECONDS_TO_ANSWER)
    with _explained(repository, name), _waiting_at_most(_MOST_SECONDS_TO_ANSWER):
        return Path(hub.hf_hub_download(repository, name))


def _ask_for(repository: str, name: str, seconds: int) -> None:
    """This fails at once without a network, where a download would go on retrying."""
    import huggingface_hub as hub

    with _explained(repository, name), _waiting_at_most(seconds) as timeout:
        hub.get_hf_file_metadata(hub.hf_hub_url(repository, name), timeout=timeout)


@contextlib.contextmanager
def _waiting_at_most(seconds: int) -> Iterator[int]:
    """HF_HUB_ETAG_TIMEOUT overrides any argument, and one that means "never" overflows a socket."""
    from huggingface_hub import constants

    given = constants.HF_HUB_ETAG_TIMEOUT
    constants.HF_HUB_ETAG_TIMEOUT = min(given, seconds)
    try:
        yield constants.HF_HUB_ETAG_TIMEOUT
    finally:
        constants.HF_HUB_ETAG_TIMEOUT = given


@contextlib.contextmanager
def _explained(repository: str, name: str) -> Iterator[None]:
    from huggingface_hub import errors

    try:
        yield
    except errors.RepositoryNotFoundError, errors.RemoteEntryNotFoundError:
        raise FileNotFoundError(
            f"the Hugging Face hub has no public {name} for {repository}. Check the name, which"
            f" looks like {_EXAMPLE}"
        ) from None
    except Exception as error:  # each version of the hub's client has another HTTP library
        reason = str(error).strip().partition("\n")[0] or type(error).__name__
        source = Path(HUB_PREFIX + repository)
        raise ConnectionError(
            f"cannot download {repository} ({reason}). Bring {what_to_bring(source)}, and give that"
            f" folder in place of {source}"
        ) from error

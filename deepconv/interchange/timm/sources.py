"""Finds a pretrained network's files, in a folder or on the Hugging Face hub."""

from pathlib import Path

HUB_PREFIX = "hf:"
CONFIG = "config.json"
WEIGHTS = "model.safetensors"
CARD = "README.md"
_EXAMPLE = f"{HUB_PREFIX}timm/resnet18.a1_in1k"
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


def _repository(source: Path) -> str | None:
    text = source.as_posix()
    return text.removeprefix(HUB_PREFIX) if text.startswith(HUB_PREFIX) else None


def _downloaded(repository: str, name: str) -> Path:
    import huggingface_hub as hub  # slow to import
    from huggingface_hub import constants, errors

    if repository.count("/") != 1:
        raise ValueError(f"a name on the hub has two parts, as in {_EXAMPLE}")
    if isinstance(cached := hub.try_to_load_from_cache(repository, name), str):
        return Path(cached)
    url = hub.hf_hub_url(repository, name)
    try:
        # This fails at once without a network, where a download would go on retrying.
        hub.get_hf_file_metadata(url, timeout=constants.HF_HUB_ETAG_TIMEOUT)
        return Path(hub.hf_hub_download(repository, name))
    except (errors.RepositoryNotFoundError, errors.RemoteEntryNotFoundError):
        raise FileNotFoundError(
            f"the Hugging Face hub has no public {name} for {repository}. Check the name, which"
            f" looks like {_EXAMPLE}"
        ) from None
    except Exception as error:  # each version of the hub's client has another HTTP library
        reason = str(error).strip().partition("\n")[0] or type(error).__name__
        raise ConnectionError(
            f"cannot download {repository} ({reason}). Bring {CONFIG}, {WEIGHTS} and {CARD} from"
            f" https://huggingface.co/{repository}/tree/main in one folder, and give that folder"
            f" in place of {HUB_PREFIX}{repository}"
        ) from error

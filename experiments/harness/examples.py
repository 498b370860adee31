"""Each test example's result, packed into a record so that it can be compared without its nets."""

import base64
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from deepconv.data import Dataset
from deepconv.model.comparison import Outcomes


def pack(results: Sequence[Any], test: Dataset) -> dict[str, Any]:
    """The `examples` of a record, from what `evaluate` made of each seed."""
    packed: dict[str, Any] = {"test_hash": test.fingerprint}
    order = np.arange(len(test))
    if test.groups is not None:
        # With each group's examples together, its size is all that need be stored.
        order = np.argsort(test.groups, kind="stable")
        packed["group_sizes"] = _as_text(np.unique(test.groups, return_counts=True)[1])
    mistakes, chances = zip(*(result.by_example for result in results), strict=True)
    if mistakes[0].dtype != bool:
        return packed | {
            "mistakes": [_as_text(counts[order]) for counts in mistakes],
            "chances": [_as_text(counts[order]) for counts in chances],
        }
    packed["wrong"] = [_as_bits(wrong[order]) for wrong in mistakes]
    if len(results[0].member_wrong) > 1:
        packed["member_wrong"] = [_as_bits(each.member_wrong[:, order]) for each in results]
    return packed


def outcomes(packed: dict[str, Any], count: int) -> Outcomes:
    """The results on `count` test examples, with each group's examples together."""
    groups = None
    if "group_sizes" in packed:
        sizes = _from_text(packed["group_sizes"]).astype(int)
        groups = np.repeat(np.arange(len(sizes)), sizes)
    if "wrong" in packed:
        wrong = np.concatenate([_from_bits(seed, count) for seed in packed["wrong"]])
        return Outcomes(wrong, np.ones_like(wrong), groups)
    mistakes, chances = (np.stack([*map(_from_text, packed[k])]) for k in ("mistakes", "chances"))
    return Outcomes(mistakes, chances, groups)


def member_wrong(packed: dict[str, Any], count: int) -> np.ndarray:
    """(seeds, members, count): the mistakes of a committee's members, in `outcomes`' order."""
    return np.stack([_from_bits(seed, count) for seed in packed["member_wrong"]])


def _as_bits(wrong: np.ndarray) -> str:
    return base64.b64encode(zlib.compress(np.packbits(wrong, axis=-1).tobytes(), 9)).decode()


def _from_bits(text: str, count: int) -> np.ndarray:
    packed = np.frombuffer(zlib.decompress(base64.b64decode(text)), np.uint8)
    return np.unpackbits(packed.reshape(-1, (count + 7) // 8), axis=1, count=count).astype(bool)


def _as_text(counts: np.ndarray) -> str:
    return " ".join(f"{count:.12g}" for count in counts.tolist())


def _from_text(text: str) -> np.ndarray:
    return np.array(text.split(), np.float64)

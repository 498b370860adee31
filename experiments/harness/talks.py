"""Which rows make up each table of the talks."""

from typing import NamedTuple


class TalkTable(NamedTuple):
    """A table's experiment, its rows as `--rows` names them, and its title."""

    experiment: str
    rows: str
    title: str

    @property
    def file_name(self) -> str:
        """Of its figure."""
        return f"{self.experiment}-{self.rows.partition('/')[0]}.png"


TABLES = [
    TalkTable("cifar10", "pooling/*", "Kinds of pooling on CIFAR-10"),
    TalkTable("cifar10", "train-test/*", "Pooling in training and in testing on CIFAR-10"),
    TalkTable("cifar10", "pool-size/*", "Pooling windows on CIFAR-10"),
    TalkTable("cifar10", "maps/*,committee/8", "Maps and a committee on CIFAR-10"),
    TalkTable("mnist", "pooling/*", "Kinds of pooling on MNIST"),
    TalkTable("mnist", "depth/*", "Depth on MNIST"),
    TalkTable("mnist", "columns/*,committee/35", "Columns and their committee on MNIST"),
    TalkTable("mnist", "dropconnect/relu-*", "Dropout and DropConnect on MNIST"),
    TalkTable("norb", "preprocessing/*,committee/5", "Preprocessing and a committee on NORB"),
    TalkTable(
        "traffic_signs", "single/*,committee/25", "Preprocessing and a committee on traffic signs"
    ),
    TalkTable("cifar10", "dropconnect/quick-*", "Dropout and DropConnect on CIFAR-10"),
    TalkTable("mnist", "pretraining/*", "Pre-training on MNIST"),
    TalkTable("cifar10", "pretraining/*", "Pre-training on CIFAR-10"),
    TalkTable("mnist", "reduced/*", "Reduced training sets on MNIST"),
    TalkTable("cifar10", "reduced/*", "Reduced training sets on CIFAR-10"),
    TalkTable("cifar100", "pooling/*", "Kinds of pooling on CIFAR-100"),
    TalkTable("svhn", "pooling/*", "Kinds of pooling on SVHN"),
    TalkTable("letters", "committee/*", "Committees on NIST letters"),
    TalkTable("chinese", "offline/*", "Chinese characters"),
]

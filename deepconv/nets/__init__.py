"""Networks as data: layers, the papers' notation, and the functions that run them."""

from deepconv.nets.activations import Dropout, Gelu, Linear, Relu, Scale, Sigmoid, Tanh
from deepconv.nets.dropconnect import DropConnect, MeanDropConnect
from deepconv.nets.fitted import Standardize, SubtractMean, Whiten, Zca
from deepconv.nets.forward import Net, Variables, forward, initialize, output_shape
from deepconv.nets.initializers import Init
from deepconv.nets.layer import Layer, Shape
from deepconv.nets.lenet import Rbf, Subsample, TableConv
from deepconv.nets.local import LocallyConnected
from deepconv.nets.maxout import Maxout
from deepconv.nets.named import NAMED, named
from deepconv.nets.network import Network, parse
from deepconv.nets.normalization import BatchNorm, ResponseNorm
from deepconv.nets.pooling import (
    AveragePool,
    DrawnPool,
    GlobalAveragePool,
    GlobalMaxPool,
    MaxPool,
    Pool,
    StochasticPool,
    WeightedPool,
)
from deepconv.nets.residual import Residual
from deepconv.nets.weighted import Conv, Dense

__all__ = [
    "NAMED",
    "AveragePool",
    "BatchNorm",
    "Conv",
    "Dense",
    "DrawnPool",
    "DropConnect",
    "Dropout",
    "Gelu",
    "GlobalAveragePool",
    "GlobalMaxPool",
    "Init",
    "Layer",
    "Linear",
    "LocallyConnected",
    "MaxPool",
    "Maxout",
    "MeanDropConnect",
    "Net",
    "Network",
    "Pool",
    "Rbf",
    "Relu",
    "Residual",
    "ResponseNorm",
    "Scale",
    "Shape",
    "Sigmoid",
    "Standardize",
    "StochasticPool",
    "Subsample",
    "SubtractMean",
    "TableConv",
    "Tanh",
    "Variables",
    "WeightedPool",
    "Whiten",
    "Zca",
    "forward",
    "initialize",
    "named",
    "output_shape",
    "parse",
]

"""Networks as data: layers, the papers' notation, and the functions that run them."""

from deepconv.nets.forward import as_net, forward, initialize, output_shape
from deepconv.nets.initializers import Init
from deepconv.nets.layer import Layer, Shape
from deepconv.nets.layers.activations import (
    Dropout,
    ExactGelu,
    Gelu,
    Linear,
    Relu,
    Scale,
    Sigmoid,
    Tanh,
)
from deepconv.nets.layers.concatenate import Concatenate
from deepconv.nets.layers.dropconnect import DropConnect, MeanDropConnect
from deepconv.nets.layers.fitted import Standardize, SubtractMean, Whiten, Zca
from deepconv.nets.layers.lenet import Rbf, Subsample, TableConv
from deepconv.nets.layers.local import LocallyConnected
from deepconv.nets.layers.maxout import Maxout
from deepconv.nets.layers.normalization import BatchNorm, LayerNorm, LayerScale, ResponseNorm
from deepconv.nets.layers.pooling import (
    AveragePool,
    DrawnPool,
    GlobalAveragePool,
    GlobalMaxPool,
    MaxPool,
    Pool,
    StochasticPool,
    WeightedPool,
)
from deepconv.nets.layers.residual import Residual
from deepconv.nets.layers.upsampling import BilinearUpsample, Upsample
from deepconv.nets.layers.weighted import Conv, Dense
from deepconv.nets.named import NAMED, named
from deepconv.nets.net import Net, Variables
from deepconv.nets.network import Network, parse
from deepconv.nets.rewrites.convolutional import is_fully_convolutional
from deepconv.nets.unet import unet

__all__ = [
    "NAMED",
    "AveragePool",
    "BatchNorm",
    "BilinearUpsample",
    "Concatenate",
    "Conv",
    "Dense",
    "DrawnPool",
    "DropConnect",
    "Dropout",
    "ExactGelu",
    "Gelu",
    "GlobalAveragePool",
    "GlobalMaxPool",
    "Init",
    "Layer",
    "LayerNorm",
    "LayerScale",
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
    "Upsample",
    "Variables",
    "WeightedPool",
    "Whiten",
    "Zca",
    "as_net",
    "forward",
    "initialize",
    "is_fully_convolutional",
    "named",
    "output_shape",
    "parse",
    "unet",
]

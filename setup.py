"""The package's metadata. Tool settings are in pyproject.toml."""

import re
from pathlib import Path

from setuptools import find_namespace_packages, setup

(VERSION,) = re.findall(r'__version__ = "(.+)"', Path("deepconv/__init__.py").read_text("utf-8"))

TEST = [
    "build",
    "grimp",
    "ipykernel",
    "nbclient",
    "nbformat",
    "onnxruntime",
    "opencv-python-headless",
    "psutil",
    "pycocotools",
    "pytest",
    "pytest-xdist",
    "tensorboard",
    "tensorboardX",
]
LINT = ["import-linter", "mypy~=2.5.0", "ruff~=0.17.9"]  # a new release brings new complaints
DOCS = ["mkdocs<2", "mkdocstrings-python", "ruff"]
BENCHMARKS = [
    "onnxruntime",
    "opencv-python-headless",
    "psutil",
    "timm",
    "torch>=2.16",
]

setup(
    name="deepconv",
    version=VERSION,
    description="The convolutional networks of Fergus and of Cireşan et al., in JAX",
    # The code, the embedded digits, and ImageNet's class names.
    license_expression="Apache-2.0 AND CC-BY-SA-3.0 AND BSD-3-Clause",
    license_files=[
        "LICENSE",
        "deepconv/data/sets/embedded/LICENSE.txt",
        "deepconv/interchange/timm/imagenet/LICENSE.txt",
    ],
    python_requires=">=3.14",
    packages=find_namespace_packages(include=["deepconv*", "experiments*"]),
    include_package_data=True,
    install_requires=[
        "absl-py",
        "contourpy",
        "filelock",
        "flax>=0.12.13",
        "grain>=0.2.19",
        "huggingface_hub>=2.10",
        "imagecodecs",
        "importlib_resources",  # tensorflow-datasets imports it without asking for it
        "jax>=0.12.2",
        "jaxlib>=0.12.2",
        "lazy-loader",
        "llvmlite>=0.50",
        "matplotlib>=3.11",
        "numpy>=2.6",
        "onnx",
        "optax>=0.2.9",
        "pillow>=13.1",
        "platformdirs",
        "requests",
        "roifile>=2027.1.1",
        "safetensors",
        "scikit-image",
        "scipy",
        "tensorflow-datasets>=4.9.10",
        "tifffile",
        "tqdm",
        "urllib3>=2.2",  # the first that hands over what a broken connection did deliver
    ],
    extras_require={
        "cuda": ["jax[cuda13]"],
        "cuda12": ["jax[cuda12]"],  # for a V100 or older, or a driver before 580
        "tensorflow": ["tensorflow"],  # to prepare a TFDS data set; reading one needs none
        "tensorboard": ["tensorboard", "tensorboardX"],
        "int8": ["onnxruntime"],
        "test": TEST,
        "lint": LINT,
        "docs": DOCS,
        "benchmarks": BENCHMARKS,
        "dev": sorted({*TEST, *LINT, *DOCS, *BENCHMARKS}),
    },
    entry_points={"console_scripts": ["deepconv = deepconv.cli:main"]},
    classifiers=[
        "Intended Audience :: Science/Research",
        "Programming Language :: Python :: 3",
        "Topic :: Scientific/Engineering :: Image Recognition",
        "Typing :: Typed",
    ],
)

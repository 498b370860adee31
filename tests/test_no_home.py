import os
import subprocess
import sys

import pytest

import deepconv as dc

CODE = """
import pwd
pwd.getpwuid = {}.__getitem__  # as for a container's user who is in no /etc/passwd
from deepconv import cli
cli.main()
"""


@pytest.mark.skipif(sys.platform == "win32", reason="every user of Windows has a home")
def test_a_user_without_a_home_folder_can_train(tmp_path):
    unset = ("HOME", "XDG_", "JAX_COMPILATION", "JAX_ENABLE_COMPILATION", "DEEPCONV_")
    env = {name: value for name, value in os.environ.items() if not name.startswith(unset)}
    env["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, sys.path))
    flags = "train mnist_sample --net=2C5-MP4-10N --epochs=1 --distort=none --out=model"
    subprocess.run([sys.executable, "-c", CODE, *flags.split()], env=env, cwd=tmp_path, check=True)
    assert [path.name for path in tmp_path.iterdir()] == ["model"]


def test_a_download_without_a_home_folder_asks_for_another(monkeypatch):
    def no_home(_):
        raise RuntimeError("could not determine the home directory")

    monkeypatch.setattr("platformdirs.user_cache_path", no_home)
    monkeypatch.delenv("DEEPCONV_DATA", raising=False)
    with pytest.raises(FileNotFoundError, match=r"no home folder.*DEEPCONV_DATA"):
        dc.data.load("cifar10")

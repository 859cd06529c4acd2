"""Each peer's own Python environment, made on first use."""

from __future__ import annotations

import subprocess
import sys
import sysconfig
from pathlib import Path

from common import CACHE

_PACKAGES = {
    "mlserver": ["mlserver==1.7.*", "protobuf<7", "onnxruntime"],
    # With NumPy 2, Triton's Python back end answers with empty tensors.
    "triton": ["numpy<2", "onnxruntime"],
    "sdv": ["sdv==2.0.*"],
    "arf": ["arfpy", "numpy<2", "pandas<2.2"],
    "pyod": ["pyod", "tqdm", "pandas"],
    "anomalib": ["anomalib"],
    "tsb-ad": ["numpy<2", "statsmodels", "hurst", "torchinfo", "tqdm"],
}
# These see our packages too, so that torch is not installed twice.
_INHERITING = {"sdv", "pyod", "anomalib", "tsb-ad"}


def environment(name: str) -> Path:
    folder = CACHE / name
    if not (folder / "ready").exists():
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        if name in _INHERITING:
            (packages_of(folder) / "ours.pth").write_text(sysconfig.get_path("purelib"))
        subprocess.run([folder / "bin/pip", "install", "--quiet", *_PACKAGES[name]], check=True)
        if name == "triton":  # NVIDIA's wheel holds the server
            command = ["install", "--quiet", "--no-deps", "--target", folder / "server", "nvidia-pytriton==0.7.0"]
            subprocess.run([folder / "bin/pip", *command], check=True)
        if name == "tsb-ad":  # without the libraries of the many detectors that are not run
            subprocess.run([folder / "bin/pip", "install", "--quiet", "--no-deps", "TSB-AD==1.5"], check=True)
        (folder / "ready").touch()
    return folder


def packages_of(folder: Path) -> Path:
    return next(folder.glob("lib/python*/site-packages"))

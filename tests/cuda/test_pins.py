import re
from importlib import metadata

from packaging.requirements import Requirement

from support import ROOT


def test_the_image_gets_the_nvidia_wheels_that_come_with_pytorch(stand_in):
    """The image installs onnxruntime-gpu's extras alone, and those would take the newest."""
    pins = dict(re.findall(r"^(nvidia-.*)==(.*)$", (ROOT / "constraints.txt").read_text(), re.MULTILINE))
    (wheel,) = metadata.distributions(name="onnxruntime-gpu", path=stand_in["PYTHONPATH"].split(":"))
    needed = [Requirement(text) for text in wheel.requires if text.startswith("nvidia-")]
    assert needed
    for requirement in needed:  # which grows, by what each needs in turn
        assert pins.get(requirement.name) == metadata.version(requirement.name)
        assert pins[requirement.name] in requirement.specifier
        needed += map(Requirement, metadata.requires(requirement.name) or [])

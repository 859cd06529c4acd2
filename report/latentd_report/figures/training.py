"""Loss curves."""

from __future__ import annotations

import json

import numpy as np

from latentd_report.parts import GREY, Picture, Section, chart, new_axes
from latentd_report.subject import Subject


def training_section(subject: Subject, note: str = "") -> Section:
    if "curves.json" not in subject.history:
        return Section(
            "Training", "This copy of the model has no training history. The folder that training wrote has it."
        )
    history, manifest = json.loads(subject.history["curves.json"]), subject.model.manifest
    checks, pictures = history["checks"], list[Picture]()
    epochs, plain = [check["epoch"] for check in checks], manifest.settings["plain"]
    losses = {"reconstruction": "Reconstruction loss: how unlikely the decoder finds the data."}
    if not plain:
        losses["kl"] = "KL divergence: how much a code says about its item."
    for name, caption in losses.items():
        axes = new_axes("epoch", "nats")
        for split, style in (("training", "-"), ("validation", "--")):
            axes.plot(
                epochs, [check[f"{split}_{name}"] for check in checks], color="black", linestyle=style, label=split
            )
        axes.legend()
        pictures.append(chart(axes, caption, "third"))
    text = f"It trained for {manifest.training['epochs']:g} epochs on {manifest.training['rows']:,} items."
    if not plain:
        nats = np.sort(history["kl_by_dimension"])[::-1]
        axes = new_axes("latent dimension, by use", "nats")
        axes.bar(np.arange(1, len(nats) + 1), nats, color=GREY)
        axes.xaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
        pictures.append(
            chart(axes, f"{checks[-1]['active_dimensions']} of the {len(nats)} latent dimensions are in use.", "third")
        )
    return Section("Training", text + note, pictures)

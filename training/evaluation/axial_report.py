"""The evaluation report of a fetal axial model."""

import json
from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path

from models.analyser import Analyser
from training.data.case import Case
from training.evaluation.axial_metrics import compute_metrics
from training.evaluation.perturbations import run_trials
from training.evaluation.plots import draw_agreement, draw_worst_cases


def evaluate_axial(analyser: Analyser, cases: Iterable[Case], output_directory: Path) -> dict[str, float]:
    """Write `report.md`, its plots and `figures.json` under `output_directory`."""
    outcomes = run_trials(analyser.analyse, cases)
    estimates = compute_metrics(outcomes)
    output_directory.mkdir(parents=True, exist_ok=True)
    draw_agreement(outcomes, output_directory / "agreement.png")
    draw_worst_cases(outcomes, output_directory / "worst.png")
    lines = [
        f"# {analyser.identity.name} {analyser.identity.version}",
        "",
        "Figures named `edited`, `f1`, `removed`, `fornix`, `fissure`, `fused-horns`, `abnormal_brain`,"
        " `degraded`, `wide` or `width_change` are on edited images, and"
        " `held-out` ones on edits by a method that training never uses. `confidence` pools edited and"
        " unedited widths, which are good within 1 mm or 15%. The rest are on the images as they are."
        " Simulated images count only where a name says so. Intervals are 95%, by resampling patients.",
        "",
        "| Figure | Value | Interval | Count |",
        "|---|---|---|---|",
        *(
            f"| {name} | {estimate.value:.3f} | {estimate.low:.3f} to {estimate.high:.3f} "
            f"| {estimate.count} |"
            for name, estimate in estimates.items()
        ),
        "",
        "![Agreement](agreement.png)",
        "",
        "The worst outlines, with the label in green and the model in red:",
        "",
        "![Worst cases](worst.png)",
    ]
    (output_directory / "report.md").write_text("\n".join(lines) + "\n", encoding="utf-8")
    (output_directory / "figures.json").write_text(
        json.dumps({name: asdict(estimate) for name, estimate in estimates.items()}, indent=1),
        encoding="utf-8",
    )
    return {name: estimate.value for name, estimate in estimates.items()}

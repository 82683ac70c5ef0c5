"""Plots for the evaluation report and for a training run."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from training.evaluation.axial_metrics import compute_structure_overlap
from training.evaluation.metrics import compute_roc
from training.evaluation.perturbations import CSP_EDIT_KINDS, Outcome

WORST_CASE_COUNT = 12


def list_width_pairs(outcomes: Sequence[Outcome]) -> list[tuple[float, float]]:
    """Return (expected, measured) CSP widths in millimetres."""
    return [
        (trial.width_mm, findings.measurements["csp_width_mm"])
        for trial, findings in outcomes
        if trial.width_mm and "csp_width_mm" in findings.measurements
    ]


def draw_bland_altman(axes: Axes, outcomes: Sequence[Outcome]) -> None:
    expected_mm, measured_mm = (
        np.array(list_width_pairs([outcome for outcome in outcomes if outcome[0].kind == "unedited"]))
        .reshape(-1, 2)
        .T
    )
    axes.scatter((expected_mm + measured_mm) / 2, measured_mm - expected_mm, s=12)
    for deviations in (-1.96, 0, 1.96) if len(expected_mm) else ():
        axes.axhline(
            np.mean(measured_mm - expected_mm) + deviations * np.std(measured_mm - expected_mm),
            c="grey",
            ls="--" if deviations else "-",
        )
    axes.set(
        title="Unedited: Bland-Altman", xlabel="mean of label and model (mm)", ylabel="model minus label (mm)"
    )


def draw_edited_widths(axes: Axes, outcomes: Sequence[Outcome]) -> None:
    for method in sorted({trial.method for trial, _ in outcomes if trial.method and trial.width_mm}):
        expected_mm, measured_mm = (
            np.array(list_width_pairs([outcome for outcome in outcomes if outcome[0].method == method]))
            .reshape(-1, 2)
            .T
        )
        axes.scatter(expected_mm, measured_mm, s=6, label=method)
    axes.axline((0, 0), slope=1, c="grey", label="equal")
    axes.set(title="Edited widths", xlabel="edited to (mm)", ylabel="measured (mm)")
    axes.legend()


def draw_roc_curves(axes: Axes, outcomes: Sequence[Outcome]) -> None:
    edits = [(trial, findings) for trial, findings in outcomes if trial.kind in CSP_EDIT_KINDS]
    widths = np.array([findings.measurements.get("csp_width_mm", np.nan) for _, findings in edits])
    scores = {
        "narrow": np.nan_to_num(-widths, nan=-99),
        "enlarged": np.nan_to_num(widths),
        "not-visualised": np.array(
            [findings.confidence * (-1 if findings.get_outline("csp") else 1) for _, findings in edits]
        ),
    }
    for kind, score in scores.items() if edits else ():
        false_positive_rates, true_positive_rates = compute_roc(
            score, [trial.kind == kind for trial, _ in edits]
        )
        axes.plot(
            false_positive_rates,
            true_positive_rates,
            label=f"{kind}: area {np.trapezoid(true_positive_rates, false_positive_rates):.3f}",
        )
    axes.axline((0, 0), slope=1, c="grey", label="chance")
    axes.set(title="Edited: ROC", xlabel="false positive rate", ylabel="true positive rate")
    axes.legend()


def draw_agreement(outcomes: Sequence[Outcome], path: Path) -> None:
    figure = Figure((15, 4.8), layout="constrained")
    for axes, draw in zip(
        figure.subplots(1, 3), (draw_bland_altman, draw_edited_widths, draw_roc_curves), strict=True
    ):
        draw(axes, outcomes)
    figure.savefig(path)


def draw_worst_cases(outcomes: Sequence[Outcome], path: Path) -> None:
    """Plot the images with the lowest Dice, with the label in green and the prediction in red."""
    labelled_results = [
        (trial.case, findings)
        for trial, findings in outcomes
        if trial.kind == "unedited" and trial.case.shapes.get("csp")
    ]
    scored_results = sorted(
        (
            (compute_structure_overlap(case, findings, "csp").dice, case, findings)
            for case, findings in labelled_results
        ),
        key=lambda entry: entry[0],
    )
    figure = Figure((16, 9.6), layout="constrained")
    for index, (dice, case, findings) in enumerate(scored_results[:WORST_CASE_COUNT]):
        axes, expected = figure.add_subplot(3, 4, index + 1), case.shapes["csp"][0]
        axes.imshow(case.read(), cmap="gray")
        axes.fill(*expected.T, fill=False, color="lime")
        if predicted_outline := findings.get_outline("csp"):
            axes.fill(*np.transpose(predicted_outline.points), fill=False, color="red")
        (x, y), half_extent = expected.mean(0), 2 * np.ptp(expected, axis=0).max()
        axes.set(
            xlim=(x - half_extent, x + half_extent),
            ylim=(y + 0.75 * half_extent, y - 0.75 * half_extent),
            xticks=[],
            yticks=[],
        )
        axes.set_title(
            f"{case.name}\nDice {dice:.2f}; {findings.reason or findings.confidence}",
            size=8,
            parse_math=False,
        )
    figure.savefig(path)


def draw_loss_curves(losses: Mapping[str, Sequence[float]], path: Path) -> None:
    figure = Figure((8, 5), layout="constrained")
    axes = figure.add_subplot(xlabel="step", ylabel="training loss", yscale="log")
    for stage, values in losses.items():
        window = max(len(values) // 50, 1)
        axes.plot(np.convolve(values, np.ones(window) / window, "valid"), label=stage)
    axes.legend()
    figure.savefig(path)

"""Simulated ultrasound with known anatomy. It needs no torch, and the same seed gives the same image."""

from training.simulator.axial import simulate_fetal_head
from training.simulator.hiatus import simulate_levator_hiatus
from training.simulator.negatives import simulate_non_head
from training.simulator.sagittal import simulate_fetal_sagittal
from training.simulator.scene import SimulatedImage

__all__ = [
    "SimulatedImage",
    "simulate_fetal_head",
    "simulate_fetal_sagittal",
    "simulate_levator_hiatus",
    "simulate_non_head",
]

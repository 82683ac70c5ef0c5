"""Trains each model for the same steps on the same samples, and scores it on held-out patients."""

import hashlib
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from models.imaging import crops
from models.imaging.contours import find_largest_component
from models.imaging.shape_model import ShapeModel
from models.inference.device import set_malloc_trim_threshold
from models.networks.ac_fcn import ACFCN
from models.networks.build import build_network
from models.registry.manifest import NetworkConfig
from training.comparison.baselines import COMPARISON_ARCHITECTURES
from training.comparison.dataset import ComparisonDataset
from training.comparison.model_sets import ModelConfig
from training.comparison.scores import MethodResult, occlude_boundary, score_outline
from training.data.case import Case, DataError
from training.optimisation.loop import fit_network
from training.optimisation.pretrained import load_encoders
from training.recipe import Stage
from training.samplers.base import load_pixels

# AC-FCN's three levels divide the step budget that each other network has in full.
LEVEL_STEP_FRACTIONS = (0.6, 0.2, 0.2)
ProgressCallback = Callable[[str, int, int], None]
"""Called with the run's label, its completed steps and its total steps."""
MapPredictor = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class Experiment:
    dataset: ComparisonDataset
    steps: int
    output_directory: Path
    device: torch.device
    encoder_weights: str | None = None
    """For the VGG11 encoders."""

    def run(
        self,
        model_configs: Sequence[ModelConfig],
        fold_count: int,
        run_count: int,
        report_progress: ProgressCallback,
    ) -> list[MethodResult]:
        set_malloc_trim_threshold(2000)
        results: dict[str, MethodResult] = {}
        for fold in range(run_count):
            validation_cases = [case for case in self.dataset.cases if case.compute_fold(fold_count) == fold]
            training_cases = [case for case in self.dataset.cases if case.compute_fold(fold_count) != fold]
            if not validation_cases or not training_cases:
                raise DataError(f"there are too few patients for {fold_count} folds")
            for model_config in model_configs:
                network = self.train_network(
                    model_config,
                    training_cases,
                    partial(report_progress, f"fold {fold + 1}, {model_config.name}"),
                )
                for name, parameter_count, predict_maps, shape_model in self.iterate_methods(
                    model_config, network, training_cases
                ):
                    result = results.setdefault(name, MethodResult(name, parameter_count))
                    for index, case in enumerate(validation_cases):
                        self.evaluate_case(
                            result, case, predict_maps, shape_model, np.random.default_rng(index)
                        )
        return list(results.values())

    def train_network(
        self, model_config: ModelConfig, cases: Sequence[Case], report_progress: Callable[[int, int], None]
    ) -> nn.Module:
        dataset = self.dataset
        config = NetworkConfig(
            architecture=model_config.architecture,
            options=model_config.options,
            size=dataset.size,
            span=dataset.SPAN,
            maps=(dataset.structure,),
        )
        torch.manual_seed(0)
        network = build_network(config, COMPARISON_ARCHITECTURES)
        if self.encoder_weights and model_config.options.get("encoder") == "vgg11":
            load_encoders(network, self.encoder_weights)
        labels = [(case.name, dataset.get_ground_truth(case).tobytes()) for case in cases]
        run_digest = hashlib.sha256(
            f"{config}{self.steps}{self.encoder_weights}{labels}".encode()
        ).hexdigest()
        (self.output_directory / "checkpoints").mkdir(parents=True, exist_ok=True)
        completed_steps = 0

        def report_step(step: int, _: float) -> None:
            report_progress(completed_steps + step, self.steps)

        for level, step_fraction in enumerate(LEVEL_STEP_FRACTIONS if isinstance(network, ACFCN) else [1]):
            steps = max(round(self.steps * step_fraction), 1)
            stage = Stage(
                network="", samples="", steps=steps, learning_rate=0.005 / (1 + level), bce_weight=3
            )
            checkpoint = self.output_directory / "checkpoints" / f"{run_digest[:10]}-{level}.safetensors"
            if isinstance(network, ACFCN):
                network.training_level = level
            fit_network(
                network,
                dataset.build_sampler(cases, config),
                stage,
                level,
                checkpoint,
                self.device,
                report_step,
            )
            if isinstance(network, ACFCN):
                network.copy_to_later_levels(level)
            completed_steps += steps
        return network.eval()

    def iterate_methods(
        self, model_config: ModelConfig, network: nn.Module, cases: Sequence[Case]
    ) -> Iterator[tuple[str, int, MapPredictor, ShapeModel | None]]:
        parameter_count = sum(weight.numel() for weight in network.parameters())
        if not isinstance(network, ACFCN):
            yield model_config.name, parameter_count, lambda image: network(image)[0].sigmoid(), None
            return

        def build_cascade_predictor(depth: int) -> MapPredictor:
            return lambda image: network.run_cascade(image, depth)[1]

        level_count = len(network.levels)
        for level in range(level_count):
            yield (
                f"{model_config.name} level {level}",
                parameter_count * (level + 1) // level_count,
                build_cascade_predictor(level + 1),
                None,
            )
        shape_model = ShapeModel.fit_outlines([self.dataset.get_ground_truth(case) for case in cases])
        yield (
            f"level {level_count - 1} + ASM",
            parameter_count,
            build_cascade_predictor(level_count),
            shape_model,
        )

    @torch.inference_mode()
    def evaluate_case(
        self,
        result: MethodResult,
        case: Case,
        predict_maps: MapPredictor,
        shape_model: ShapeModel | None,
        rng: np.random.Generator,
    ) -> None:
        pixels = load_pixels(case)
        truth = self.dataset.get_ground_truth(case)
        crop = self.dataset.build_crop(case)
        for scores, input_pixels in (
            (result.original_scores, pixels),
            (result.occluded_scores, occlude_boundary(pixels, truth, rng)),
        ):
            image = torch.from_numpy(crops.standardise_pixels(crop.crop_image(input_pixels)))[None, None].to(
                self.device
            )
            start_time = time.process_time()
            probability: NDArray[np.float32] = predict_maps(image)[0, 0].cpu().numpy()
            component = find_largest_component(probability)
            if component and shape_model:
                component = shape_model.search_outline(probability, component)
            result.durations_s.append(time.process_time() - start_time)
            scores.append(
                score_outline(
                    case, crop.to_image_points(component.points) if component else None, truth, pixels.shape
                )
            )

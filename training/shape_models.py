"""The shape models of a bundle, from its training outlines."""

from collections.abc import Sequence

from models.imaging import shape_model
from models.imaging.geometry import compute_area
from models.imaging.shape_model import ShapeModel
from models.registry.lookup import Bundle
from models.tasks.definitions import AXIAL
from training.data.case import Case
from training.recipe import Recipe
from training.samplers.labels import label_cases_for_task, list_map_names

MIN_OUTLINE_COUNT = 5
MIN_OUTLINE_AREA_PX = 4


def fit_shape_models(
    recipe: Recipe, cases: Sequence[Case], initial_bundle: Bundle | None
) -> dict[str, ShapeModel]:
    """Fit a model to each structure with `MIN_OUTLINE_COUNT` outlines. Others keep `initial_bundle`'s."""
    bundle, models = recipe.bundle, {}
    if initial_bundle and initial_bundle.manifest.engine == bundle.engine:
        models = shape_model.load_shape_models(initial_bundle.path)
    if bundle.task != AXIAL:
        cases = label_cases_for_task(bundle.task, list_map_names(bundle), cases)
    for name in bundle.networks["segmenter"].maps:
        outlines = [max(case.shapes[name], key=compute_area) for case in cases if case.shapes.get(name)]
        outlines = [outline for outline in outlines if compute_area(outline) >= MIN_OUTLINE_AREA_PX]
        if len(outlines) >= MIN_OUTLINE_COUNT:
            models[name] = ShapeModel.fit_outlines(outlines)
    return models

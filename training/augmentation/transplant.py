"""Edits that copy real tissue from a second image into a skull.

Both leave the same seam, so only the anatomy tells the abnormal result from the normal one.
"""

from training.augmentation.patch import Field, blend, compute_falloff
from training.augmentation.skull_patch import SkullPatch


def transplant_region(patch: SkullPatch, donor: SkullPatch, distance: Field) -> Field:
    """Replace the brain where `distance` is negative by the same region of `donor`, at a matching gain."""
    gain = (patch.bright_level + patch.tissue_level) / (donor.bright_level + donor.tissue_level)
    softness = patch.rng.uniform(0.04, 0.15)
    weight = compute_falloff(distance, -softness, softness) * patch.interior
    return blend(patch.original, donor.sample_normalised(patch.u, patch.v) * gain, weight)


def transplant_other_anatomy(patch: SkullPatch, donor: SkullPatch) -> Field:
    """Replace most of the brain with other anatomy. The result is abnormal."""
    rng = patch.rng
    centre, radii = tuple(rng.normal(0, 0.1, 2)), tuple(rng.uniform(0.65, 1.1, 2))
    return transplant_region(patch, donor, patch.compute_ellipse_distance(centre, radii))


def transplant_normal_brain(patch: SkullPatch, donor: SkullPatch) -> Field:
    """Replace one region with that of another normal brain in the same plane. The result is normal."""
    rng = patch.rng
    centre, radii = tuple(rng.normal(0, 0.25, 2)), tuple(rng.uniform(0.35, 1, 2))
    return transplant_region(patch, donor, patch.compute_ellipse_distance(centre, radii))

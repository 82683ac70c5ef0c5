"""The decision thresholds of the axial task. The field names are keys in a bundle's manifest."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Thresholds:
    """Each is a minimum probability, unless its docstring says otherwise."""

    head: float = 0.5
    """For the finder's score that the image shows an axial skull."""
    brain: float = 0.1
    """For the second score of that: the brain network's or, in a bundle without one, the segmenter's."""
    both: float = 0.98
    """For the `head` and `brain` scores combined as independent evidence."""
    anomaly: float = 0.5
    """For the brain network's score that the skull's contents are not a normal brain."""
    shown: float = 0.4
    """For the segmenter's score that a cavum is visible."""
    abnormal: float = 0.4
    """The confidence that a CSP width needs. A normal width needs the same as an abnormal one."""
    absent: float = 0.5
    """For the segmenter's score that there is no cavum in a plane that should show it."""
    atrium: float = 0.5
    """The confidence that a ventricle width needs."""
    edge: float = 0.5
    """The level of the segmenter's maps at which outlines are traced."""
    sharp: float = 0.3
    """The minimum of `measure_sharpness`. Below it, widths are overestimated and a cavum can be missed."""
    contrast: float = 0.0
    """The minimum of `measure_cavity_contrast`. Below it, the outline is on an echo and not on fluid."""
    blur: float = 0.0
    """The segmenter's blur in steps of its grid, subtracted from each CSP width in quadrature."""
    csp_interval: float = 0.0
    """Half the 90% interval of a CSP width, as a fraction of it. At 0 no interval is stated."""
    ventricle_interval: float = 0.0
    """The same for a ventricle width."""

"""Published relations between fetal measurements."""

import math

AGE_FROM_HC_RANGE_DAYS = (98, 181)
"""The documented range of `estimate_age_weeks`. It reads low in the third trimester."""
# Every normal fetus shows a CSP within these ranges (Falco 2000, PMID 11169349).
VISIBLE_BPD_MM = (44.0, 88.0)
VISIBLE_AGE_WEEKS = (18.0, 37.0)


def estimate_age_weeks(hc_mm: float) -> float:
    """Return the age from head circumference, by INTERGROWTH-21st (doi:10.1002/uog.15894)."""
    return math.exp(0.05970 * math.log(hc_mm) ** 2 + 6.409e-9 * min(hc_mm, 1000) ** 3 + 3.3258) / 7


def compute_expected_csp_width_mm(bpd_mm: float) -> float:
    """Return the mean CSP width of normal fetuses with this BPD, by Abele 2013 (PMID 23303556)."""
    return 0.658 + 0.064 * bpd_mm


def compute_hc_mm(bpd_mm: float, ofd_mm: float) -> float:
    return compute_ellipse_perimeter(ofd_mm, bpd_mm)


def compute_ellipse_perimeter(length: float, width: float) -> float:
    """Return the perimeter of the ellipse with these diameters, by Ramanujan's first approximation."""
    semi_major, semi_minor = length / 2, width / 2
    return math.pi * (
        3 * (semi_major + semi_minor)
        - math.sqrt((3 * semi_major + semi_minor) * (semi_major + 3 * semi_minor))
    )

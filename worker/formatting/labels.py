"""Display labels for categories, states, views, queues and output kinds."""

from collections.abc import Collection

from models.conclusion import FLAG_LABELS, Flag
from models.tasks.definitions import CSP_WIDTH, get_measurement

CATEGORIES = {
    "enlarged": "Enlarged",
    "narrow": "Narrow",
    "not-visualised": "Not visualised",
    "normal": "Within 2 to 10 mm",
    "not-assessed": "Not assessed",
    "absent": "Absent",
}
STATES = {
    "receiving": "Analysing",
    "waiting": "Waiting for more images",
    "sending": "Sending",
    "delivered": "Delivered",
    "reported": "Not sent",
    "nothing-to-report": "Nothing to report",
    "not-routed": "No route",
    "failed": "Failed",
    "obsolete": "Obsolete",
}
VIEWS = {
    "needs-review": "Needs review",
    "unread": "Unread",
    "incomplete": "Incomplete",
    "reviewed": "Reviewed",
    "problems": "Problems",
}
DESTINATION_CONDITIONS = {
    "untried": "Not tried yet",
    "up": "Up",
    "partial": "Refuses some objects",
    "undelivered": "Deliveries have failed",
    "failing": "Not storing results",
    "down": "Not answering",
}
QUEUES = {
    "analyse": "Images to analyse",
    "report": "Reports to write",
    "held": "Held for more images",
    "fetch": "Studies to fetch",
    "deliver": "Results to send",
    "commit": "Awaiting commitment",
}
OUTPUTS = {
    "seg": "SEG",
    "sr": "SR",
    "capture": "Capture",
    "ob-sr": "OB SR",
    "pdf": "PDF",
    "rejection": "Rejection note",
}


def get_result_label(category: str | None, review: str | None) -> str:
    return "Rejected" if review == "rejected" else CATEGORIES.get(category or "", "")


def is_category_shown(review: str | None, flags: Collection[Flag], borderline: Collection[str]) -> bool:
    """Return False beside a flag or a borderline CSP width, where the category could read as reassuring."""
    return review == "rejected" or not (flags or CSP_WIDTH in borderline)


def get_borderline_label(measurement_name: str) -> str:
    return f"{get_measurement(measurement_name).label} borderline"


def get_flag_label(flag: Flag, category: str | None) -> str:
    """Return the flag's label. A reviewer's category `absent` has the flag `csp-not-visualised`."""
    return "CSP absent" if (flag, category) == ("csp-not-visualised", "absent") else FLAG_LABELS[flag]

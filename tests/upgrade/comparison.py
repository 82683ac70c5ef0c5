"""Finds the values of a recording that are missing or changed. Additions are compatible, and ignored."""

import math

# Generated sentences, which may be reworded. A reason that is stored in the database may not.
WORDING_KEYS = {"statements", "notes", "conclusion"}
# With `relative_tolerance`, these depend on details of the pre- and post-processing.
UNSTABLE_KEYS = {"reason", "confidence", "calipers"}


def find_differences(expected, actual, relative_tolerance=0.0, path=""):
    """Yield a description of each value of `expected` that `actual` lacks or contradicts."""
    key = path.rpartition(".")[2]
    if key in WORDING_KEYS or (relative_tolerance and key in UNSTABLE_KEYS):
        if expected and not (actual and isinstance(actual, type(expected))):
            yield f"{path}: expected a value such as {expected!r}, got {actual!r}"
    elif isinstance(expected, dict) and isinstance(actual, dict):
        for name, value in expected.items():
            if name in actual:
                yield from find_differences(value, actual[name], relative_tolerance, f"{path}.{name}")
            else:
                yield f"{path}.{name}: missing"
    elif isinstance(expected, list) and isinstance(actual, list):
        if all(isinstance(item, str) for item in expected):
            yield from (f"{path}: {item!r} is missing" for item in expected if item not in actual)
        else:
            yield from find_differences(index_items(expected), index_items(actual), relative_tolerance, path)
    elif not is_equal(expected, actual, relative_tolerance):
        yield f"{path}: expected {expected!r}, got {actual!r}"


def find_missing_keys(expected, actual, path=""):
    """Yield each key of `expected`, at any depth, that `actual` lacks. Values are ignored."""
    if isinstance(expected, dict):
        for name, value in expected.items():
            if isinstance(actual, dict) and name in actual:
                yield from find_missing_keys(value, actual[name], f"{path}.{name}")
            else:
                yield f"{path}.{name}: missing"
    elif isinstance(expected, list) and expected and actual:
        yield from find_missing_keys(expected[0], actual[0], f"{path}.0")


def index_items(items):
    return {
        item.get("id", index) if isinstance(item, dict) else index: item for index, item in enumerate(items)
    }


def is_equal(expected, actual, relative_tolerance):
    if isinstance(expected, float) and isinstance(actual, float):
        return math.isclose(expected, actual, rel_tol=relative_tolerance)
    return type(expected) is type(actual) and expected == actual

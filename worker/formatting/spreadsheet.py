"""Cell values for CSV exports."""

_FORMULA_PREFIXES = tuple("=+-@\uff1d\uff0b\uff0d\uff20")


def escape_formula(value: object) -> object:
    """Prefix `'` to a string that a spreadsheet would evaluate as a formula."""
    return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(_FORMULA_PREFIXES) else value

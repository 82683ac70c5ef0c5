"""Route selection. Conditions are wildcard patterns, never executable code."""

from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase

from worker.config import ProcessingPlan, Route, Settings
from worker.config.routes import AE_TITLE_KEYS


class Router:
    def __init__(self, routes: Sequence[Route]) -> None:
        self.routes = routes
        self._routes = routes or [Route(name="default")]
        self.plans = [route.plan for route in self._routes]
        self.keywords = {key for route in routes for key in (*route.match, *route.exclude)} - {*AE_TITLE_KEYS}
        """The header values that `select_plan` needs."""

    def get_plan(self, route_name: str) -> ProcessingPlan | None:
        return next((plan for plan in self.plans if plan.route == route_name), None)

    def select_plan(
        self, calling_ae: str, called_ae: str, values: Mapping[str, str]
    ) -> ProcessingPlan | None:
        """Return the plan of the first matching route, or None."""
        values = {**values, "calling_ae": calling_ae, "called_ae": called_ae}

        def list_matches(conditions: Mapping[str, Sequence[str]]) -> list[bool]:
            return [matches_any_pattern(patterns, values[key]) for key, patterns in conditions.items()]

        for route, plan in zip(self._routes, self.plans, strict=True):
            if all(list_matches(route.conditions)) and not any(list_matches(route.exclude)):
                return plan
        return None

    def has_precedence(self, plan: ProcessingPlan, other: ProcessingPlan | None) -> bool:
        """Return whether `plan` replaces `other`: a study takes the first route that any image matches."""
        route_names = [candidate.route for candidate in self.plans]
        return (
            other is None
            or other.route not in route_names
            or route_names.index(plan.route) < route_names.index(other.route)
        )


def allows_called_ae(settings: Settings, called_ae: str) -> bool:
    """Return whether `called_ae` is allowed: with `listener.senders`, only the listener's or a route's."""
    patterns = [pattern for route in settings.routes for pattern in route.called_ae or ()]
    listener = settings.listener
    return not listener.senders or called_ae == listener.ae_title or matches_any_pattern(patterns, called_ae)


def matches_any_pattern(patterns: Sequence[str], value: str) -> bool:
    """Return whether `value`, or one of its multiple values, matches. Only * and ? are wildcards."""
    candidates = [_normalise_text(text) for text in {value, *value.split("\\")}]
    return any(
        fnmatchcase(text, _normalise_text(pattern).replace("[", "[[]"))
        for pattern in patterns
        for text in candidates
    )


def _normalise_text(text: str) -> str:
    """Fold case and whitespace: a pattern copied from a web page may contain no-break spaces."""
    return " ".join(text.casefold().split())

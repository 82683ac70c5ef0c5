"""Calls every route as every role. A route that is not listed here must be restricted to admins."""

import re

import pytest
from fastapi.routing import iter_route_contexts

from tests.console import ConsoleHarness

USER_ROLES = {"viewer", "reviewer", "admin"}
PUBLIC_ROUTES = {
    "GET /login",
    "POST /login",
    "GET /login/{secret}",
    "POST /login/{secret}",
    "GET /api/live",
    "GET /login/sso",
    "GET /login/sso/callback",
}
ROLES_BY_ROUTE = {
    "GET /": USER_ROLES,
    "GET /account": USER_ROLES,
    "GET /quality": USER_ROLES,
    "GET /quality/agreement": USER_ROLES,
    "GET /api/quality": USER_ROLES,
    "GET /api/agreement": USER_ROLES,
    "GET /studies/{study}": USER_ROLES,
    "GET /api/openapi.json": USER_ROLES,
    "GET /api/studies": USER_ROLES,
    "GET /api/studies.csv": USER_ROLES,
    "GET /api/studies/{study}": USER_ROLES,
    "GET /api/studies/{study}/revisions/{revision_id}": USER_ROLES,
    "GET /api/studies/{study}/images/{image_id}": USER_ROLES,
    "GET /api/studies/{study}/images/{image_id}/frames/{frame}": USER_ROLES,
    "GET /api/studies/{study}/outputs/{output_id}": USER_ROLES,
    "POST /api/studies/{study}/read": USER_ROLES,
    "POST /api/account/password": USER_ROLES,
    "POST /api/account/logout": USER_ROLES,
    "POST /api/studies/{study}/review": {"reviewer", "admin"},
    "GET /metrics": USER_ROLES | {"monitor"},
    "GET /api/health": USER_ROLES | {"monitor"},
    "POST /dicom-web/studies": {"sender", "admin"},
    "POST /dicom-web/studies/{study_uid}": {"sender", "admin"},
}
"""Any other route is for admins alone."""


@pytest.fixture(scope="module")
def console(tmp_path_factory):
    with ConsoleHarness(tmp_path_factory.mktemp("routes")) as console:
        console.receive(4, PatientName="Doe^Jane")
        yield console


@pytest.fixture(scope="module")
def routes(console):
    requests_by_name = {
        f"{method} {route.path}": (method, re.sub(r"\{.*?\}", "1", route.path))
        for route in iter_route_contexts(console.app.routes)
        for method in getattr(route, "methods", None) or ()
        if method != "HEAD"
    }
    assert PUBLIC_ROUTES | ROLES_BY_ROUTE.keys() < requests_by_name.keys()
    return {name: request for name, request in requests_by_name.items() if name not in PUBLIC_ROUTES}


@pytest.mark.parametrize(
    "headers",
    [{}, {"Authorization": "Bearer wrong"}, {"Authorization": "Bearer "}, {"Cookie": "cavum-8000=wrong"}],
)
def test_every_route_requires_authentication(console, routes, headers):
    client = console.create_anonymous_client(headers=headers)
    for name, (method, path) in routes.items():
        response = client.request(method, path, content="{not json")
        if path.startswith(("/api/", "/dicom-web/", "/metrics")):
            assert response.status_code == 401, name
        else:
            assert (response.status_code, response.headers["location"][:6]) == (303, "/login"), name


@pytest.mark.parametrize("role", ["viewer", "reviewer", "admin", "sender", "monitor"])
def test_each_role_reaches_its_own_routes_only(console, routes, role):
    for name, (method, path) in routes.items():
        if role in USER_ROLES:
            client = console.create_user_client(role)
        elif name == next(iter(routes)):
            client = console.create_token_client(role)
        status = client.request(method, path).status_code
        assert (status == 403) == (role not in ROLES_BY_ROUTE.get(name, {"admin"})), name
        assert status not in (401, 500), name


@pytest.mark.parametrize("token", ["", "wrong", "of another login"])
def test_no_change_is_made_without_the_csrf_token(console, routes, token):
    admin = console.create_user_client()
    admin.headers["X-CSRF-Token"] = (
        console.create_user_client().headers["X-CSRF-Token"] if " " in token else token
    )
    for name, (method, path) in routes.items():
        assert method == "GET" or admin.request(method, path).status_code == 403, name


def test_public_routes_show_no_patient_details(console):
    client = console.create_anonymous_client()
    assert client.get("/api/live").json() == {"live": True}
    assert client.get("/static/console.css").status_code == 200
    assert client.get("/static/%2e%2e/app.py").status_code == 404
    assert client.get("/login/unknown").status_code == 404
    assert "Doe" not in client.get("/login").text


def test_patient_details_are_not_cached_or_framed(console):
    for path in ("/", "/api/studies", "/api/studies/1/images/1/frames/1"):
        headers = console.create_user_client("viewer").get(path).headers
        assert headers["cache-control"] == "no-store"
        assert "frame-ancestors 'none'" in headers["content-security-policy"]


def test_the_openapi_description_covers_the_api(console, routes):
    paths = console.create_user_client("viewer").get("/api/openapi.json").json()["paths"]
    described_routes = {f"{method.upper()} {path}" for path, methods in paths.items() for method in methods}
    undescribed_routes = {name.replace(":path", "") for name in routes if " /api/" in name} - described_routes
    assert undescribed_routes == {
        "GET /api/openapi.json",
        "POST /api/account/password",
        "POST /api/account/logout",
    }


@pytest.mark.parametrize(
    ("path", "status"),
    [
        ("/api/studies?catgory=narrow", 422),
        ("/api/studies?since=01/02/2026", 422),
        ("/api/studies?since=2026-02-01&until=2026-01-01", 422),
        ("/api/studies?offset=99999999999999999999", 422),
        ("/api/studies?q=%00%25_'\\", 200),
        ("/api/studies/99999999999999999999", 404),
        ("/api/studies/1/images/99999999999999999999", 422),
        ("/api/studies/1/images/1/frames/2", 404),
        ("/studies/1?revision=77", 404),
        ("/?state=unknown", 422),
        ("/replays?action=compare&model=unknown", 200),
        ("/replays/5", 404),
    ],
)
def test_a_bad_request_gets_the_expected_status(console, path, status):
    assert console.create_user_client().get(path).status_code == status


def test_a_huge_body_is_refused(console):
    assert (
        console.create_user_client().post("/api/replays", json={"studies": ["1" * 2_000_000]}).status_code
        == 413
    )

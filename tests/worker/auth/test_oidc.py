"""Single sign-on without a browser. tests/worker/web/test_admin_browser.py runs the whole flow."""

import pytest
from pydantic import ValidationError

from tests.console import ConsoleHarness
from tests.oidc_provider import CLIENT, OidcProvider
from tests.servers import find_free_port
from worker.auth import oidc_users
from worker.config.oidc import OidcSettings
from worker.config.web import WebSettings

PROVIDER = CLIENT | {"issuer": "http://127.0.0.1:1", "roles": {"viewer": "staff", "admin": "it"}}


@pytest.mark.parametrize(
    ("groups_claim", "claims", "expected"),
    [
        ("groups", {"groups": ["staff", "it"]}, "admin"),
        ("groups", {"groups": "staff"}, "viewer"),
        ("groups", {"groups": "facilities"}, None),
        ("groups", {}, None),
        ("realm_access.roles", {"realm_access": {"roles": ["it"]}}, "admin"),
        ("urn:example.org:groups", {"urn:example.org:groups": ["staff"]}, "viewer"),
    ],
)
def test_the_highest_role_of_the_claimed_groups_applies(groups_claim, claims, expected):
    assert oidc_users.get_role(OidcSettings(**PROVIDER, groups_claim=groups_claim), claims) == expected


@pytest.mark.parametrize(
    ("changes", "message"),
    [({"issuer": "http://idp.example"}, "https"), ({"roles": {}}, "nobody can sign on")],
)
def test_unusable_settings_are_refused(changes, message):
    with pytest.raises(ValidationError, match=message):
        WebSettings(oidc=PROVIDER | changes)


def test_a_provider_user_gets_no_password_token_or_local_role_and_can_be_disabled(console):
    settings, claims = OidcSettings(**PROVIDER), {"sub": "7", "preferred_username": "Bo B", "groups": ["it"]}
    oidc_users.sign_on(console.database, settings, claims, "")
    admin = console.create_user_client()
    responses = (
        admin.post("/api/users/bo.b/invitation"),
        admin.post("/api/tokens", json={"name": "script", "user": "bo.b"}),
        admin.patch("/api/users/bo.b", json={"role": "viewer"}),
    )
    assert [response.status_code for response in responses] == [400] * 3

    admin.patch("/api/users/bo.b", json={"disabled": True})
    with pytest.raises(oidc_users.SignOnDeniedError, match="disabled"):
        oidc_users.sign_on(console.database, settings, claims, "")


def test_a_provider_that_is_down_a_stale_callback_and_a_wrong_code_are_explained(tmp_path):
    port = find_free_port()
    provider = OidcProvider(tmp_path / "provider", [f"http://127.0.0.1:{port}/login/sso/callback"])
    with ConsoleHarness(
        tmp_path, web={"port": port, "oidc": PROVIDER | {"issuer": provider.issuer}}
    ) as console:
        client = console.create_anonymous_client()
        assert "A local account still works" in client.get("/login/sso").text
        assert "has expired" in client.get("/login/sso/callback?code=1&state=1").text
        with provider:
            state = client.get("/login/sso").next_request.url.params["state"]
            assert "superseded" in client.get("/login/sso/callback?code=1&state=older").text
            assert "invalid_grant" in client.get(f"/login/sso/callback?code=1&state={state}").text
        assert client.get("/api/studies").status_code == 401

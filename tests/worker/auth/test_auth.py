import re
from datetime import timedelta

import pytest
from pydantic import ValidationError
from sqlalchemy import update

from tests.console import ConsoleHarness, get_csrf_token
from worker.auth import invitations, sessions
from worker.config.web import WebSettings
from worker.db import now
from worker.db.tables.auth import Credential, LoginAttempt

PASSWORD = "correct horse battery"
PASSWORD_FIELDS = {"password": PASSWORD, "again": PASSWORD}


@pytest.fixture
def admin(console):
    """Return a client that is logged in as the first admin."""
    browser, link = console.create_anonymous_client(), invitations.create_first_admin_url(console.settings)
    assert (
        browser.post(link, data={"name": "Ann", "full_name": "Ann Admin"} | PASSWORD_FIELDS).status_code
        == 303
    )
    browser.headers["X-CSRF-Token"] = get_csrf_token(browser)
    return browser


def log_in(browser, name="ann", password=PASSWORD, path="/login"):
    return browser.post(path, data={"name": name, "password": password})


def is_logged_in(browser):
    return browser.get("/api/studies").status_code == 200


def update_rows(console, table, **values):
    with console.database.write() as session:
        session.execute(update(table).values(**values))


def test_the_first_admin_link_creates_only_one_admin(console):
    link, second_link = (invitations.create_first_admin_url(console.settings) for _ in range(2))
    browser = console.create_anonymous_client()
    assert browser.get(link).status_code == 200
    assert "12 characters" in browser.post(link, data={"name": "ann", "password": "x", "again": "x"}).text
    assert "differ" in browser.post(link, data={"name": "ann", "password": PASSWORD, "again": "x"}).text

    browser.post(link, data={"name": "ann"} | PASSWORD_FIELDS)
    assert browser.get("/operations").status_code == 200
    for used_link in (link, second_link):
        assert (
            console.create_anonymous_client()
            .post(used_link, data={"name": "bob"} | PASSWORD_FIELDS)
            .status_code
            == 404
        )
    assert invitations.create_first_admin_url(console.settings) is None


def test_no_secret_is_stored_in_plain_text(console, admin):
    token = admin.post("/api/tokens", json={"name": "ris"}).json()["secret"]
    log_in(console.create_anonymous_client(), name="my password typed as a name")

    database_bytes = b"".join(path.read_bytes() for path in console.settings.data_dir.glob("ledger*"))
    assert b"$argon2id$" in database_bytes
    for secret in (PASSWORD, token, *admin.cookies.values(), "my password typed"):
        assert secret.encode() not in database_bytes


def test_an_invited_user_has_their_role_until_disabled(console, admin):
    link = admin.post("/api/users", json={"name": "bob", "role": "viewer"}).json()["secret"]
    bob = console.create_anonymous_client()
    assert log_in(bob, "bob", "").status_code == 400
    bob.post(link, data={"name": "ann"} | PASSWORD_FIELDS)
    token = admin.post("/api/tokens", json={"name": "bobs", "user": "bob"}).json()["secret"]
    token_client = console.create_anonymous_client(headers={"Authorization": f"Bearer {token}"})
    assert is_logged_in(bob) and is_logged_in(token_client) and bob.get("/audit").status_code == 403

    admin.patch("/api/users/bob", json={"disabled": True})
    assert not is_logged_in(bob) and not is_logged_in(token_client) and log_in(bob, "bob").status_code == 400


def test_the_last_admin_cannot_lock_everyone_out(admin):
    for changes in ({"disabled": True}, {"role": "viewer"}):
        assert admin.patch("/api/users/ann", json=changes).status_code == 409


def test_failed_logins_are_rate_limited_per_address_until_the_window_ends(console, admin):
    client = console.create_anonymous_client(client=("192.0.2.1", 1))
    statuses = [log_in(client, password=f"guess {attempt}").status_code for attempt in range(6)]
    assert statuses == [400] * 5 + [429] and log_in(client).status_code == 429
    assert log_in(console.create_anonymous_client()).status_code == 303

    update_rows(console, LoginAttempt, at=now() - sessions.RATE_LIMIT_WINDOW)
    assert log_in(client).status_code == 303


def test_failed_logins_are_rate_limited_across_addresses_and_names(console, admin, monkeypatch):
    monkeypatch.setattr(sessions, "MAX_FAILURES_PER_NAME", 2)
    monkeypatch.setattr(sessions, "MAX_FAILURES_PER_ADDRESS", 2)
    statuses_by_address = [
        log_in(console.create_anonymous_client(client=(f"192.0.2.{attempt}", 1)), password="x").status_code
        for attempt in range(3)
    ]
    statuses_by_name = [
        log_in(console.create_anonymous_client(), name=f"user{attempt}").status_code for attempt in range(3)
    ]
    assert statuses_by_address == statuses_by_name == [400, 400, 429]


def test_a_login_redirects_only_to_local_paths(console, admin):
    for next_path, expected in {
        "/studies/1": "/studies/1",
        "//evil.example": "/",
        "/%5Cevil.example": "/",
    }.items():
        assert (
            log_in(console.create_anonymous_client(), path=f"/login?next={next_path}").headers["location"]
            == expected
        )
    assert (
        log_in(console.create_anonymous_client(headers={"Origin": "https://evil.example"})).status_code == 403
    )


def test_logging_out_or_changing_the_password_ends_sessions(console, admin):
    other_browser = console.create_anonymous_client()
    log_in(other_browser)
    assert (
        admin.post("/api/account/password", json={"old": "wrong", "new": PASSWORD + "!"}).status_code == 400
    )
    assert (
        admin.post("/api/account/password", json={"old": PASSWORD, "new": PASSWORD + "!"}).status_code == 204
    )
    assert is_logged_in(admin) and not is_logged_in(other_browser)

    copied_cookie_client = console.create_anonymous_client(cookies=dict(admin.cookies))
    admin.post("/api/account/logout", headers={"X-CSRF-Token": get_csrf_token(admin)})
    assert not is_logged_in(copied_cookie_client)


def test_an_automatic_refresh_does_not_extend_the_session(console):
    viewer = console.create_user_client("viewer")
    update_rows(console, Credential, used_at=(used_at := now() - timedelta(minutes=59)))
    assert viewer.get("/", headers={"X-Refresh": "1"}).status_code == 200
    with console.database.read() as session:
        assert session.get(Credential, 1).used_at == used_at

    update_rows(console, Credential, used_at=now() - timedelta(minutes=61))
    assert not is_logged_in(viewer)


def test_a_revoked_or_expired_token_is_rejected(console):
    admin = console.create_user_client()
    secrets = [admin.post("/api/tokens", json={"name": name, "days": 1}).json()["secret"] for name in "ab"]
    client_a, client_b = (
        console.create_anonymous_client(headers={"Authorization": f"Bearer {secret}"}) for secret in secrets
    )
    assert [token["name"] for token in admin.get("/api/tokens").json()] == ["a", "b"]
    admin.delete("/api/tokens/a")
    assert not is_logged_in(client_a) and is_logged_in(client_b)

    update_rows(console, Credential, expires_at=now())
    assert not is_logged_in(client_b)


def test_the_audit_trail_records_who_viewed_reviewed_and_replayed(console):
    study_id = console.receive(4)
    viewer = console.create_user_client("viewer", "onlooker")
    for path in (f"/studies/{study_id}", f"/studies/{study_id}", f"/api/studies/{study_id}/outputs/1"):
        viewer.get(path)
    console.replay(studies=[str(study_id)])
    console.review(study_id, "accepted")

    trail = [
        (entry["actor"], entry["action"])
        for entry in console.create_user_client().get(f"/api/audit?study={study_id}").json()
    ]
    assert trail.count(("onlooker", "viewed study")) == 1
    assert {("onlooker", "downloaded"), ("admin", "replayed"), ("reviewer", "reviewed")} < set(trail)


def test_a_non_loopback_console_requires_tls(tmp_path):
    for insecure_values in ({"host": "0.0.0.0"}, {"public_url": "http://cavum.example"}):
        with pytest.raises(ValidationError, match="in the clear"):
            WebSettings(**insecure_values)

    with ConsoleHarness(tmp_path, web={"host": "0.0.0.0", "public_url": "https://cavum.example"}) as console:
        cookie = (
            console.create_anonymous_client()
            .get(invitations.create_demo_url(console.settings))
            .headers["set-cookie"]
        )
    assert re.fullmatch(r"__Host-.*; HttpOnly; Path=/; SameSite=lax; Secure", cookie)


def test_changing_the_password_revokes_the_users_tokens(console, admin):
    tokens = [{"name": "own", "user": "ann"}, {"name": "ris"}]
    secrets = [admin.post("/api/tokens", json=token).json()["secret"] for token in tokens]
    clients = [
        console.create_anonymous_client(headers={"Authorization": f"Bearer {secret}"}) for secret in secrets
    ]
    assert all(map(is_logged_in, clients))

    admin.post("/api/account/password", json={"old": PASSWORD, "new": PASSWORD + "!"})
    assert [is_logged_in(client) for client in clients] == [False, True]


@pytest.mark.parametrize("full_name", [" ", "Ann^Admin", "A" * 65])
def test_a_corrected_full_name_is_validated(console, full_name):
    response = console.create_user_client().patch("/api/users/admin", json={"full_name": full_name})
    assert "1 to 64 characters" in response.json()["detail"]

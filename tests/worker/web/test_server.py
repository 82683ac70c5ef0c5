import requests

from tests.certificates import CertificateAuthority
from tests.servers import Service
from worker.auth.invitations import create_demo_url


def test_the_server_uses_https_trusts_its_proxy_and_logs_no_search_terms(tmp_path):
    authority = CertificateAuthority(tmp_path / "authority")
    cert, key = authority.issue_certificate("127.0.0.1")
    with (
        Service(tmp_path, ("web",), web={"tls_cert": cert, "tls_key": key}) as service,
        requests.Session() as browser,
    ):
        browser.trust_env, browser.verify = False, str(authority.file)
        assert browser.get(create_demo_url(service.settings)).url.startswith("https://")
        browser.get(f"{service.url}/?q=Findable", headers={"X-Forwarded-For": "192.0.2.7"})
        trail = browser.get(f"{service.url}/api/audit").json()

    assert ("192.0.2.7", "q Findable") in {(entry["address"], entry["detail"]) for entry in trail}
    assert "Findable" not in service.log

"""A real OpenID Provider on loopback: npm's oidc-provider, with a login form that takes an account id."""

import json
from pathlib import Path

from tests import requirements
from tests.servers import Server

INSTALL_DIRECTORY = requirements.ROOT / "build" / "oidc-provider"
CLIENT = {"client_id": "cavum", "client_secret": "a secret: with/reserved+characters"}


class OidcProvider(Server):
    def __init__(self, directory, redirect_uris):
        super().__init__(directory)
        self.issuer = f"http://127.0.0.1:{self.port}"
        self._configuration_file = self.directory / "provider.json"
        self._configuration = {"clients": [CLIENT | {"redirect_uris": redirect_uris}], "accounts": {}}

    def start(self):
        if not (INSTALL_DIRECTORY / "VERSION").exists():
            requirements.skip_or_fail("oidc-provider is not installed: run .ci/install-oidc-provider")
        self._write_configuration()
        script = Path(__file__).with_suffix(".mjs")
        arguments = script, INSTALL_DIRECTORY, str(self.port), self._configuration_file
        return self.launch_process([requirements.require_program("node"), *arguments])

    def set_account(self, account_id, **claims):
        self._configuration["accounts"][account_id] = {"preferred_username": account_id} | claims
        self._write_configuration()

    def _write_configuration(self):
        self._configuration_file.write_text(json.dumps(self._configuration))

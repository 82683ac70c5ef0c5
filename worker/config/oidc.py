"""The `[web.oidc]` settings: single sign-on by OpenID Connect."""

from typing import Self

from pydantic import Field, FilePath, SecretStr, field_validator, model_validator

from worker.config.base import Name, Names, Section


class OidcRoles(Section):
    """The provider's groups for each role. A member of several gets the highest role."""

    admin: Names = ()
    reviewer: Names = ()
    viewer: Names = ()

    @model_validator(mode="after")
    def _require_a_group(self) -> Self:
        if not (self.admin or self.reviewer or self.viewer):
            raise ValueError("must list a group under admin, reviewer or viewer, or nobody can sign on")
        return self


class OidcSettings(Section):
    issuer: str
    """Exactly as in the provider's discovery document."""
    client_id: str = Field(min_length=1)
    client_secret: SecretStr | None = None
    """Omitted for a public client."""
    roles: OidcRoles
    scopes: Names = ("openid", "profile")
    groups_claim: Name = "groups"
    """A claim name, or a dotted path such as realm_access.roles."""
    name_claim: Name = "preferred_username"
    ca_file: FilePath | None = None
    """The PEM certificate of a private CA that signed the provider's certificate."""

    @field_validator("scopes")
    @classmethod
    def _include_openid(cls, scopes: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(dict.fromkeys(["openid", *" ".join(scopes).split()]))

"""The `[listener]` settings."""

from ipaddress import IPv4Address, IPv6Address, ip_address
from typing import Self

from pydantic import Field, FilePath, IPvAnyNetwork, model_validator

from worker.config.base import AeTitle, Port, Section
from worker.config.web import is_loopback

STOW_AE_TITLE = "STOW-RS"
"""The calling AE title that routes match STOW-RS requests against."""


def parse_peer_address(host: str) -> IPv4Address | IPv6Address:
    """Parse `host`, unmapping the ::ffff:a.b.c.d form in which a dual-stack socket reports IPv4."""
    address = ip_address(host)
    return (isinstance(address, IPv6Address) and address.ipv4_mapped) or address


class Sender(Section):
    ae_title: AeTitle
    address: IPvAnyNetwork
    """An IP address, or a network such as 10.2.0.0/24."""

    def matches_peer(self, ae_title: str, host: str) -> bool:
        return ae_title == self.ae_title and parse_peer_address(host) in self.address


class ListenerTls(Section):
    cert: FilePath
    key: FilePath | None = None
    """The certificate's private key, unless `cert` holds it too."""
    ca_file: FilePath | None = None
    """If set, a sender must present a client certificate signed by this CA."""


class ListenerSettings(Section):
    host: str = "127.0.0.1"
    port: Port = 11112
    ae_title: AeTitle = "CAVUM"
    senders: tuple[Sender, ...] = ()
    """The allowed senders. Required unless `host` is a loopback address."""
    tls: ListenerTls | None = None
    max_associations: int = Field(100, ge=1)
    """At this limit, a new connection closes the association that has been idle longest."""
    idle_timeout_s: float = Field(1800, gt=0)
    """Long, because scanners keep an association open throughout an exam."""
    max_object_gb: float = Field(4, gt=0)

    def allows_sender(self, ae_title: str, host: str) -> bool:
        return not self.senders or any(sender.matches_peer(ae_title, host) for sender in self.senders)

    @model_validator(mode="after")
    def _validate_senders(self) -> Self:
        if not self.senders and not is_loopback(self.host):
            raise ValueError(
                f"listening on {self.host or 'every address'} needs a list of allowed senders, such as "
                'senders = [{ae_title = "PACS", address = "10.0.0.5"}]'
            )
        return self

"""Mutual TLS, with the same files for the handshake and for jaxlib."""

import os
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

from xlaplug._options.schema import Option
from xlaplug.errors import InvalidArgumentError
from xlaplug.host import getenv

if TYPE_CHECKING:
    import ssl

_FILES = ("cert_file", "key_file", "ca_file")
_REQUIRE_TLS = "JAX_DISTRIBUTED_VERIFY_SECURE_CREDENTIALS"


@dataclass(frozen=True)
class MutualTls:
    """The PEM files for mutual TLS between the ranks and the coordinator.

    Pass it to `Coordinator.start` as `tls`. That raises an error if jaxlib is older than 0.12.1.

    Attributes:
        cert_file: This rank's certificate chain. Rank 0's must name the coordinator's address.
        key_file: The certificate's private key, without a password.
        ca_file: The certificate authorities to trust.
        peer_uri_prefix: If given, every certificate needs a URI with this prefix instead of a name.
    """

    cert_file: str | os.PathLike[str]
    key_file: str | os.PathLike[str]
    ca_file: str | os.PathLike[str]
    peer_uri_prefix: str | None = None

    @classmethod
    def _from_env(cls) -> Self | None:
        variables = [f"JAX_MTLS_{name.upper()}" for name in _FILES]
        cert, key, authorities = map(getenv, variables)
        prefix = getenv("JAX_MTLS_PEER_URI_PREFIX")
        if cert and key and authorities:
            return cls(cert, key, authorities, prefix)
        is_required = cert or key or authorities or prefix
        if is_required or Option(_REQUIRE_TLS, bool, env=[_REQUIRE_TLS]).from_env():
            missing = [name for name in variables if not getenv(name)]
            raise InvalidArgumentError(
                f"Mutual TLS is requested, but there is no value for {' and '.join(missing)}.",
                hint=f"Set all three files, or unset every JAX_MTLS_ variable and {_REQUIRE_TLS}.",
                variable=missing[0],
            )
        return None

    def _fields(self) -> dict[str, Any]:
        files = {name: os.path.abspath(os.path.expanduser(getattr(self, name))) for name in _FILES}
        return {**files, "peer_uri_prefix": self.peer_uri_prefix or None}

    def _context(self, *, server: bool) -> "ssl.SSLContext":
        import ssl

        fields = self._fields()
        if self.peer_uri_prefix and not self.peer_uri_prefix.endswith("/"):
            raise InvalidArgumentError(
                f"The peer URI prefix is {self.peer_uri_prefix!r}, which longer names would match "
                "too.",
                hint="End it with a slash.",
            )
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER if server else ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname = not (server or self.peer_uri_prefix)
        context.verify_mode = ssl.CERT_REQUIRED
        reading = f"the authorities in {fields['ca_file']}"
        try:
            context.load_verify_locations(fields["ca_file"])
            reading = f"the certificate {fields['cert_file']} with the key {fields['key_file']}"
            # Without a password, OpenSSL would ask the terminal for one.
            context.load_cert_chain(fields["cert_file"], fields["key_file"], password="")
        except OSError as failure:
            raise InvalidArgumentError(
                f"Cannot use {reading}: {failure.strerror}.",
                hint="Give PEM files, and the certificate's own key without a password.",
            ) from None
        return context

    def _check_peer(self, secured: "ssl.SSLSocket") -> None:
        certificate: Any = secured.getpeercert()
        uris = [name for kind, name in certificate.get("subjectAltName", ()) if kind == "URI"]
        if (prefix := self.peer_uri_prefix) and not any(uri.startswith(prefix) for uri in uris):
            raise ConnectionError(f"its certificate has no URI under {prefix}")

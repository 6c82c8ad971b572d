"""Mutual TLS, with the same files for the roll call and for jaxlib."""

import os
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

from xlaplug.errors import InvalidArgumentError
from xlaplug.host import getenv
from xlaplug.options.schema import Option

if TYPE_CHECKING:
    import ssl

_FILES = ("cert_file", "key_file", "ca_file")
_INSISTS = "JAX_DISTRIBUTED_VERIFY_SECURE_CREDENTIALS"


@dataclass(frozen=True)
class MutualTls:
    """PEM files: this rank's certificate chain, its key, and the authorities to trust.

    Rank 0's certificate must name the coordinator's address. With `peer_uri_prefix`, each
    certificate must instead hold a URI that starts with it.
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
        if (
            cert
            or key
            or authorities
            or prefix
            or Option(_INSISTS, bool, env=[_INSISTS]).from_env()
        ):
            missing = [name for name in variables if not getenv(name)]
            raise InvalidArgumentError(
                f"Mutual TLS is asked for, but lacks {' and '.join(missing)}.",
                hint=f"Set all three files, or unset every JAX_MTLS_ variable and {_INSISTS}.",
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

    def _accepts(self, certificate: Any) -> bool:
        return not self.peer_uri_prefix or any(
            kind == "URI" and name.startswith(self.peer_uri_prefix)
            for kind, name in certificate.get("subjectAltName", ())
        )

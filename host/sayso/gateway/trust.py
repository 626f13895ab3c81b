"""Whom to trust: the person's certificate authorities, for the gateway and for the clients in the sandbox."""

import functools
import os
import re
import ssl
from collections.abc import Mapping
from pathlib import Path

from sayso.gateway.refusals import failed

# Each client reads a different one.
VARIABLES = (
    *("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "AWS_CA_BUNDLE", "GIT_SSL_CAINFO", "PIP_CERT"),
    *("NODE_EXTRA_CA_CERTS", "CARGO_HTTP_CAINFO", "HTTPLIB2_CA_CERTS", "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH"),
)
_IN_PLACE_OF_THE_SYSTEM = ("SSL_CERT_FILE", "SSL_CERT_DIR")
_CHOSEN_BY = ("SSL_CERT_DIR", *VARIABLES)  # Confined code has ours in place of each, and must lose nothing by that.
# Debian and Alpine, Fedora, openSUSE and macOS. A Python that brings its own OpenSSL may know of none of them.
_SYSTEM = (
    *("/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt"),
    *("/etc/ssl/ca-bundle.pem", "/etc/ssl/cert.pem"),
)
_CHECK = "Check the files that SSL_CERT_FILE, REQUESTS_CA_BUNDLE and the like name."
_CERTIFICATE = re.compile(r"-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----")


def bundle(environ: Mapping[str, str]) -> str:
    """The certificates that the person's variables name, and the system's. A key in the same file is left out."""
    chosen = tuple(dict.fromkeys(environ[name] for name in _CHOSEN_BY if environ.get(name)))
    system = (ssl.get_default_verify_paths().openssl_cafile, *_SYSTEM)
    found = () if any(map(environ.get, _IN_PLACE_OF_THE_SYSTEM)) else [path for path in system if Path(path).is_file()]
    return _certificates((*chosen, *found[:1]))


@functools.cache
def client_context(certificates: str) -> ssl.SSLContext:
    """For checking servers against a bundle. Making one takes tens of milliseconds."""
    if not certificates:
        raise failed("no certificate authority was found", "Install ca-certificates, or set SSL_CERT_FILE.")
    try:
        context = ssl.create_default_context(cadata=certificates)
    except ssl.SSLError:
        raise failed("the bundle of certificate authorities is damaged", _CHECK) from None
    context.set_alpn_protocols(["http/1.1"])
    return with_usual_checks(context)


def with_usual_checks(context: ssl.SSLContext) -> ssl.SSLContext:
    """Check certificates as curl does. From 3.13 on, Python's stricter default refuses many a company's authority."""
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return context


@functools.cache
def _certificates(places: tuple[str, ...]) -> str:
    found: list[str] = []
    # An empty entry would mean the current folder, where the model can write.
    for place in (Path(each) for listed in places for each in listed.split(":") if each):
        for file in sorted(place.glob("*.[0-9]")) if os.path.isdir(place) else [place]:
            try:
                found += _CERTIFICATE.findall(file.read_text("ascii", "ignore"))
            except OSError:
                continue  # Trusting fewer is safe, and OpenSSL does the same.
    return "".join(f"{each}\n" for each in dict.fromkeys(found))

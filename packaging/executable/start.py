"""The first Python that the executable runs. Its first argument is the executable's own path."""

import os
import sys

# The OpenSSL that we carry does not know where this system keeps its certificate authorities.
CA_FILES = (
    "/etc/ssl/certs/ca-certificates.crt",  # Debian, Ubuntu, Arch, Gentoo
    "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",  # Fedora, RHEL, Amazon Linux
    "/etc/pki/tls/certs/ca-bundle.crt",  # older ones of those
    "/etc/ssl/ca-bundle.pem",  # SUSE
    "/etc/ssl/cert.pem",
)

if ca_file := next(filter(os.path.exists, CA_FILES), None):
    os.environ.setdefault("SSL_CERT_FILE", ca_file)
os.environ.setdefault("SSL_CERT_DIR", "/etc/ssl/certs")
del sys.argv[0]

from notifyd.cli import main  # noqa: E402

main()

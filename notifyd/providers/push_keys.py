"""The push vendors' private keys and trusted certificates, as settings that are checked at start."""

import ssl
from pathlib import Path
from typing import Annotated

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.asymmetric.types import PrivateKeyTypes
from cryptography.hazmat.primitives.serialization import load_pem_private_key
from pydantic import AfterValidator, SecretStr

from notifyd.fields import ConfigPath


def read_pem_key(secret: SecretStr) -> PrivateKeyTypes:
    # A key that has passed through an environment file often has its line breaks written as \n.
    text = secret.get_secret_value().replace("\\n", "\n")
    if "PRIVATE KEY-----" not in text:
        raise ValueError('this is not a PEM private key; to name a file, write { file = "..." }')
    try:
        return load_pem_private_key(text.encode(), password=None)
    except TypeError:
        raise ValueError("the key has a passphrase; remove it with `openssl pkey`") from None
    except (ValueError, UnsupportedAlgorithm):
        raise ValueError("the private key is damaged or cut short") from None


def read_p256_key(secret: SecretStr) -> ec.EllipticCurvePrivateKey:
    key = read_pem_key(secret)
    if not (isinstance(key, ec.EllipticCurvePrivateKey) and isinstance(key.curve, ec.SECP256R1)):
        raise ValueError("this is another kind of key; it must be an elliptic-curve key on P-256")
    return key


def tls_context(ca_file: Path | None) -> ssl.SSLContext:
    """Trusts the system's authorities, and those in the file."""
    context = ssl.create_default_context()
    if ca_file:
        context.load_verify_locations(ca_file)
    return context


def _check_ca_file(path: Path) -> Path:
    try:
        ssl.create_default_context(cafile=path)
    except ssl.SSLError:
        raise ValueError(f"{path} holds no PEM certificate") from None
    except OSError as error:
        raise ValueError(f"cannot read {path}: {error.strerror}") from None
    return path


CaFile = Annotated[ConfigPath, AfterValidator(_check_ca_file)]

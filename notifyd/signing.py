"""Keyed hashes and signed tokens, all under the installation's one secret."""

import base64
import hashlib
import hmac

from pydantic_core import from_json, to_json

from notifyd.addresses import fold

DIGEST_BYTES = 16


class Signer:
    def __init__(self, secret: bytes) -> None:
        self._keyed = hashlib.blake2b(key=secret, digest_size=DIGEST_BYTES)

    def digest(self, purpose: str, *parts: object) -> bytes:
        """A hash of JSON values. The purpose keeps one use from standing in for another."""
        keyed = self._keyed.copy()
        keyed.update(to_json((purpose, parts)))
        return keyed.digest()

    def user_subject(self, user_id: str) -> bytes:
        return self.digest("user", user_id)

    def address_subject(self, address: str) -> bytes:
        return self.digest("address", fold(address))

    def sign(self, purpose: str, *parts: str) -> str:
        """A token for a URL that holds its parts, so that it needs no row and outlives any pruning."""
        packed = self.digest(purpose, *parts) + to_json(parts)
        return base64.urlsafe_b64encode(packed).decode().rstrip("=")

    def verify(self, purpose: str, token: str) -> list[str] | None:
        """The parts of a token that we signed for this purpose, else None."""
        try:
            parts: list[str] = from_json(base64.urlsafe_b64decode(token + "==")[DIGEST_BYTES:])
            genuine = hmac.compare_digest(self.sign(purpose, *parts), token)
        except (ValueError, TypeError):
            return None
        return parts if genuine else None

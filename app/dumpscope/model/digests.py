"""Short digests, for telling whether something is the same as before. Catalogs store them."""

from hashlib import blake2b


def digest(content: str | bytes) -> str:
    return blake2b(content.encode() if isinstance(content, str) else content, digest_size=12).hexdigest()

"""Work files carry a checksum. One that is damaged reads as absent, so its content is made again."""

from pathlib import Path

import xxhash

from neuropvs.runtime.files import whole_file

CHECKSUM_BYTES = 16


def sealed(content: bytes) -> bytes:
    """The content with its checksum in front."""
    return xxhash.xxh3_128_digest(content) + content


def unsealed(stored: bytes) -> bytes | None:
    """The content that was sealed, or None if it no longer matches its checksum."""
    checksum = stored[:CHECKSUM_BYTES]
    content = stored[CHECKSUM_BYTES:]
    return content if checksum == xxhash.xxh3_128_digest(content) else None


def write_checked(path: Path, content: bytes) -> None:
    """Write sealed content, whole or not at all, making the folder if need be."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with whole_file(path) as temporary:
        temporary.write_bytes(sealed(content))


def read_checked(path: Path) -> bytes | None:
    """What `write_checked` wrote, or None if the file is absent, unreadable or damaged."""
    try:
        return unsealed(path.read_bytes())
    except OSError:
        return None

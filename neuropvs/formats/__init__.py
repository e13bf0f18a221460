"""Brain files in and out. Each format's module turns a file, or nibabel's image of one, into a BrainMap and back."""

from neuropvs.formats.failures import naming_errors, reading
from neuropvs.formats.maps import (
    EXTENSIONS,
    companions,
    from_image,
    read_map,
    read_stored,
    stored_from_image,
    write_map,
)

__all__ = [
    "EXTENSIONS",
    "companions",
    "from_image",
    "naming_errors",
    "read_map",
    "read_stored",
    "reading",
    "stored_from_image",
    "write_map",
]

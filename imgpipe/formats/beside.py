"""Files in which GIS programs keep a picture's place on the map. They are not read, so an output lacks them."""

import os
import re

from imgpipe.formats.base import Input

_READ_BYTES = 1 << 20
# An .aux.xml that has none of these only has statistics, which a program makes again.
_CLAIMS = rb"<(GeoTransform|SRS|GCPList|NoDataValue|Scale|Offset|CategoryNames|ColorTable)\b"


def _is_there(path: str) -> bool:
    """They almost never are, and `access` says so without raising an exception."""
    return os.access(path, os.R_OK) and os.path.isfile(path)


def noticed(source: Input, path: str) -> Input:
    stem, ext = os.path.splitext(path)
    letter = "W" if ext.isupper() else "w"
    worlds = f"{stem}{ext[:2]}{ext[-1:]}{letter}", f"{path}{letter}", f"{stem}.wld"
    found = [f"georeferencing in {os.path.basename(name)}" for name in worlds if _is_there(name)]
    if _is_there(name := f"{path}.aux.xml"):
        with open(name, "rb") as file:
            if re.search(_CLAIMS, file.read(_READ_BYTES)):
                found.append(f"georeferencing or band metadata in {os.path.basename(name)}")
    if _is_there(name := f"{path}.msk"):
        found.append(f"mask in {os.path.basename(name)}")
    if not found:
        return source
    return source._replace(metadata=source.metadata._replace(uncarried=(*source.metadata.uncarried, *found)))

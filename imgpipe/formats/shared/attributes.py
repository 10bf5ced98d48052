"""Reads and writes the attributes of an HDF5 or Zarr array, among which are the marks of its missing values."""

from typing import Any

import numpy as np

from imgpipe.formats.shared.base import Input, where_not
from imgpipe.formats.shared.metadata import Metadata
from imgpipe.graph.types import DType

FILL, _MISSING = "_FillValue", "missing_value"
# These name other arrays of the same file, which an output does not have.
_REFERENCES = ("coordinates", "grid_mapping", "bounds", "ancillary_variables", "cell_measures")
_CONTENT, _CLASSES = "imgpipe_content", "classes"


def with_attributes(source: Input, attributes: dict[str, Any]) -> Input:
    """Adds an array's attributes to an input, with the nodata value that they state.

    If several values mark missing pixels, the input gets a mask.
    """
    markers = {name: _numbers(attributes.get(name)) for name in (FILL, _MISSING)}
    references = {name: attributes[name] for name in _REFERENCES if isinstance(attributes.get(name), str | bytes)}
    kept = {name: value for name, value in attributes.items() if name not in references}
    has_classes = str(kept.pop(_CONTENT, None)) == _CLASSES or source.metadata.has_classes
    if markers[FILL]:
        del kept[FILL]
    uncarried = source.metadata.uncarried + tuple(f"arrays that its attribute {name} names" for name in references)
    metadata = source.metadata._replace(attributes=tuple(kept.items()), uncarried=uncarried, has_classes=has_classes)
    # NaN is missing anyway, so it counts only where it is alone.
    all_markers = markers[FILL] + markers[_MISSING]
    distinct = list(dict.fromkeys(marker for marker in all_markers if marker == marker)) or all_markers[:1]
    if len(distinct) < 2:
        return source._replace(metadata=metadata._replace(nodata=distinct[0] if distinct else None))
    return source._replace(metadata=metadata._replace(nodata=distinct[0]), mask=where_not(source.values, distinct))


def _numbers(value: Any) -> list[float]:
    """Gives the numbers in an attribute's value, or none if it is not made of numbers."""
    numbers = np.ravel(value if isinstance(value, int | float | np.ndarray | np.generic) or _is_flat(value) else [])
    found: list[float] = numbers.tolist() if numbers.dtype.kind in "iuf" else []
    return found


def _is_flat(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(each, int | float) for each in value)


def to_write(metadata: Metadata, nodata: float | None, dtype: DType) -> dict[str, Any]:
    """Gives an output's attributes, with its own nodata value under each name that the input had for that."""
    found = dict(metadata.attributes) | ({_CONTENT: _CLASSES} if metadata.has_classes else {})
    if len(set(metadata.scaling)) == 1:
        found = dict(zip(("scale_factor", "add_offset"), metadata.scaling[0], strict=True)) | found
    names = [FILL, _MISSING] if _numbers(found.get(_MISSING)) else [FILL]
    if _MISSING in names:
        del found[_MISSING]
    return found if nodata is None else found | dict.fromkeys(names, np.array(nodata).astype(dtype))

"""Reads or writes one data set of an HDF5 file, with its attributes."""

import contextlib
import os
import posixpath
from collections.abc import Callable
from typing import Any

import numpy as np

from imgpipe.formats.shared.base import Format, Input, Origin, Output, ReadOptions, decoding, listed
from imgpipe.formats.shared.metadata import Metadata
from imgpipe.messages import limits
from imgpipe.messages.errors import DataError, UsageError
from imgpipe.messages.notes import note
from imgpipe.storage.boxes import Reader, Writer
from imgpipe.storage.files import File, Sink, temporary_file
from imgpipe.storage.flat import FlatFile, Geometry

_MOST_LINKS = 16
# These name other objects of the file, or are written anew.
_OWN_ATTRIBUTES = ("DIMENSION_LIST", "DIMENSION_LABELS", "REFERENCE_LIST", "_Netcdf4Coordinates", "_Netcdf4Dimid")
# netCDF gives this name to a scale that only names an axis.
_NO_COORDINATES = b"This is a netCDF dimension but not a netCDF variable"
# A data set's header holds attributes of up to 64 KiB. Larger ones need storage that HDF5 1.6 cannot read.
_LARGEST_PLAIN_ATTRIBUTE = 60_000


def _h5py() -> Any:
    from imgpipe.formats.shared.arrays import library

    return library("h5py", "HDF5")


class Hdf5(Format):
    """Handles HDF5 through h5py. A data set that lies flat in its file is read without the library."""

    name = "hdf5"
    extensions = ("h5", "hdf5", "hdf", "he5", "nxs")
    magic = (b"\x89HDF\r\n\x1a\n",)
    types = (*(Format.types or ()), "bool")
    encode_options = ("out_layout", "compression")
    keeps_shape = has_members = True
    carries = ("axes", "attributes", "nodata")

    def open(self, origin: Origin, options: ReadOptions) -> Input:
        from imgpipe.formats.shared import arrays
        from imgpipe.formats.shared.attributes import with_attributes

        file = origin.file(limits.FRAME_VALUES)
        is_named = os.path.isfile(origin.path)
        with decoding("HDF5"):
            root = origin.resources.enter_context(
                _h5py().File(origin.path if is_named else file.stream, "r", locking=False)
            )
            links = _Links(os.path.dirname(os.path.realpath(origin.path)) if is_named else None, origin.resources)
            name = origin.member or arrays.only_image(_contents(root, links), origin.path)
            if not isinstance(data := links.find(root, name), _h5py().Dataset):
                known = listed(list(_contents(root, links)))
                raise UsageError(f"has no data set {name}; choose from {known}")
            names, uncarried = _dimensions(data) if data.shape else ([], ())
            axes = arrays.Axes.of(data.shape, data.dtype, names, options, origin.operand)
            attributes, data = _attributes(data), links.checked(data)
            values: Reader
            if data.file == root and not axes.order and _lies_flat(data):
                values = FlatFile(file, Geometry.of(axes.shape, data.dtype, axes.layout, data.id.get_offset()))
            else:
                arrays.check_size(axes.shape, lambda: links.stored_bytes + file.length, options)
                values = arrays.Chunked(_for_threads(data), data.dtype, axes, links.chunks_of(data), "HDF5")
        metadata = Metadata(axes=axes.frames, dimensions=axes.dimensions(names), member=name, uncarried=uncarried)
        source = Input(self, values, axes.layout, ("layout", "max_pixels"), metadata=metadata)
        return with_attributes(source._replace(has_guessed_channels=axes.has_guessed_channels), attributes)

    def linked_files(self, path: str, member: str) -> list[str]:
        """Lists the other files that a data set's values come from, as far as they can be found.

        Whatever is wrong is reported when the file is read.
        """
        from imgpipe.formats.shared.arrays import only_image

        with contextlib.ExitStack() as resources:
            links = _Links(os.path.dirname(os.path.realpath(path)), resources)
            with contextlib.suppress(Exception):
                root = resources.enter_context(_h5py().File(path, "r", locking=False))
                links.checked(links.find(root, member or only_image(_contents(root, links), path)))
        return sorted(links.files)

    def note_losses(self, output: Output) -> None:
        super().note_losses(output)
        _storable_attributes(output)

    def check_replacing(self, path: str, member: str) -> None:
        from imgpipe.formats.shared import arrays

        if _h5py().is_hdf5(path):
            with decoding("HDF5"), _h5py().File(path, "r", locking=False) as root:
                names, own = [], _member(member)
                root.visit_links(lambda name: names.append(f"/{name}"))
                others = [name for name in names if not f"{own}/".startswith(f"{name}/")]
                groups = [root[name] for name in ("/", *names) if name != own and name not in others]
                arrays.refuse_sharing(
                    path, others + [f"the attributes of {each.name}" for each in groups if each.attrs]
                )

    def grain(self, output: Output) -> tuple[int, int]:
        from imgpipe.formats.shared.arrays import chunk_grain

        return chunk_grain(output) if output.options.compression else (1, 1)

    def create(self, sink: Sink, output: Output, beside: Callable[[str], Sink]) -> Writer:
        from imgpipe.formats.shared.arrays import Axes, SliceWriter

        file, axes = sink if isinstance(sink, File) else temporary_file(), Axes.for_output(output)
        level, chunks, opened = output.options.compression, axes.stored(axes.chunks), contextlib.ExitStack()
        packing = {"chunks": chunks, "compression": level, "shuffle": True} if level else {"fill_time": "never"}
        stream = opened.enter_context(open(os.dup(file.stream.fileno()), "r+b"))  # noqa: SIM115
        root = opened.enter_context(_h5py().File(stream, "w"))
        attributes = _storable_attributes(output)
        are_large = any(_bytes_of(value) > _LARGEST_PLAIN_ATTRIBUTE for value in attributes.values())
        member = _member(output.metadata.member)
        data = root.create_dataset(member, axes.stored(axes.sizes), output.dtype, track_order=are_large, **packing)
        data.attrs.update(attributes)
        for axis, name in zip(data.dims, axes.names(output.metadata.dimensions) or (), strict=False):
            axis.label = name if name.isprintable() else ascii(name)

        class DataSet(SliceWriter):
            """Writes the values of the data set, and then closes the file and copies it to any pipe."""

            def finish(self, frames: int) -> None:
                opened.close()
                if file is not sink:
                    file.copy_to(sink)

            def close(self) -> None:
                with contextlib.suppress(OSError, RuntimeError):  # the failure that led here is the one to report
                    opened.close()

        return DataSet(_for_threads(data), axes, is_chunked=bool(level))


FORMAT = Hdf5()


def _member(name: str) -> str:
    """Gives the full path of the data set to write, which is /image if it has no name."""
    return posixpath.normpath("/" + (name.strip("/") or "image"))


def _lies_flat(data: Any) -> bool:
    """Tells whether a data set's bytes lie in its file as those of a NumPy array do."""
    is_contiguous = not (data.chunks or data.external or data.is_virtual) and data.id.get_offset()
    return bool(is_contiguous and _has_plain_numbers(data))


def _has_plain_numbers(data: Any) -> bool:
    """Tells whether a data set's numbers are NumPy's. HDF5's may have fewer bits than they take, at any offset."""
    return bool(data.id.get_type().equal(_h5py().h5t.py_create(data.dtype, logical=True)))


def _for_threads(data: Any) -> Any:
    """Gives a data set in the form whose slices threads can best read or write side by side."""
    if not data.chunks or not _has_plain_numbers(data):
        return data
    from imgpipe.formats.hdf5.hdf5_chunks import on_any_thread

    return on_any_thread(data)


def _load_filters(data: Any) -> None:
    """Loads the filters that a data set needs, or refuses it. Detectors use some that HDF5 lacks, as Bitshuffle."""
    from imgpipe.formats.shared.arrays import library

    settings = data.id.get_create_plist()
    for code, _, _, name in map(settings.get_filter, range(settings.get_nfilters())):
        if not _h5py().h5z.filter_avail(code):
            library("hdf5plugin", f"HDF5's filter {code}")
        if not _h5py().h5z.filter_avail(code):
            title = name.decode("latin-1").partition(";")[0][:40] or "unnamed"
            raise DataError(f"needs HDF5's filter {code} ({title}); set HDF5_PLUGIN_PATH to the folder that has it")


def _dimensions(data: Any) -> tuple[list[str], tuple[str, ...]]:
    """Gives the names of a data set's axes, and in words any coordinates along them, which no output will have.

    netCDF names an axis by its scale, which may also hold coordinates.
    """
    scales = [axis[0] if len(axis) else None for axis in data.dims]
    names = [posixpath.basename(scale.name or "") if scale is not None else "" for scale in scales]
    held = [
        name
        for name, scale in zip(names, scales, strict=True)
        if scale is not None and not np.bytes_(scale.attrs.get("NAME", b"")).startswith(_NO_COORDINATES)
    ]
    labels = [axis.label or name for axis, name in zip(data.dims, names, strict=True)]
    return labels, (f"coordinates along {listed(held)}",) if held else ()


def _attributes(data: Any) -> dict[str, Any]:
    """Reads a data set's attributes, less HDF5's and netCDF's own. References and odd types get a note instead."""
    found = {}
    for name in (name for name in data.attrs if name not in _OWN_ATTRIBUTES):
        try:
            if not _h5py().check_ref_dtype(data.attrs.get_id(name).dtype):
                found[name] = data.attrs[name]
                continue
        except (OSError, TypeError):  # a type that h5py lacks
            pass
        note("lost attribute", f"left out the attribute {name!a}, which is no text or number; copy it with h5copy")
    return {name.decode("latin-1") if isinstance(name, bytes) else name: value for name, value in found.items()}


def _storable_attributes(output: Output) -> dict[str, Any]:
    """Gives an output's attributes in a form that HDF5 can hold, and notes any that have none.

    Zarr's attributes may nest, or be null. Those go in as the text of their JSON.
    """
    import io
    import json

    from imgpipe.formats.shared.attributes import to_write

    wanted, found = to_write(output.metadata, output.metadata.nodata, output.dtype), {}
    if not wanted:
        return {}
    with _h5py().File(io.BytesIO(), "w", track_order=True) as trial:
        for name, value in wanted.items():
            try:
                is_plain = not isinstance(value, dict | list | int | None) or _are_numbers(value)
                trial.attrs[name] = found[name] = _as_read(value) if is_plain else json.dumps(value)
            except (OSError, RuntimeError, TypeError, ValueError):
                found.pop(name, None)
                note(
                    "lost attribute", f"left out the attribute {name!a}, which HDF5 cannot hold; write .zarr to keep it"
                )
    return found


def _are_numbers(value: Any) -> bool:
    """Tells whether a value is a number, or a list of numbers, that NumPy has a type for."""
    items = value if isinstance(value, list) else [value]
    return bool(items) and all(isinstance(each, int | float) for each in items) and np.array(items).dtype.kind != "O"


def _as_read(value: Any) -> Any:
    """Turns text that was not UTF-8 back into its bytes. h5py reads those as stand-ins, which it cannot write."""
    if isinstance(value, str) and any("\udc80" <= character <= "\udcff" for character in value):
        return value.encode(errors="surrogateescape")
    return value


def _bytes_of(value: Any) -> int:
    """Gives the bytes that an attribute takes in a data set's header, where a string of any length takes 16."""
    array = np.asarray(value)
    return 16 * array.size if array.dtype.kind in "OU" else array.nbytes


def _contents(root: Any, links: "_Links") -> dict[str, tuple[Any, Any]]:
    """Gives the shape and type of each data set by its path. A soft link is only another name, and is left out."""
    names: list[str] = []
    root.visit_links(names.append)
    found = {
        f"/{name}": links.find(root, name)
        for name in names
        if not isinstance(root.get(name, getlink=True), _h5py().SoftLink)
    }
    unique = {each.id: name for name, each in reversed(found.items()) if isinstance(each, _h5py().Dataset)}
    return {name: (found[name].shape, found[name].dtype) for name in sorted(unique.values())}


class _Links:
    """Follows a file's links, and keeps them inside its folder. HDF5 itself would look in several folders."""

    def __init__(self, folder: str | None, resources: contextlib.ExitStack) -> None:
        self._folder, self._resources, self.stored_bytes = folder, resources, 0
        self.files: set[str] = set()
        self._source_chunks: tuple[int, ...] | None = None

    def _inside(self, name: str, beside: Any) -> str:
        """Gives the path of a file that the object `beside` links to, and records it. It has to be in the folder."""
        path = os.path.realpath(os.path.join(os.path.dirname(os.path.realpath(beside.file.filename)), name))
        if self._folder is None or not path.startswith(os.path.join(self._folder, "")):
            raise DataError(f"links to {name}, outside its own folder; copy that file there and mend the link")
        if not os.path.isfile(path):
            raise DataError(f"links to {name}, which is not there; put that file beside it")
        self.stored_bytes += os.path.getsize(path)
        self.files.add(path)
        return path

    def _opened(self, name: str, beside: Any) -> Any:
        return self._resources.enter_context(_h5py().File(self._inside(name, beside), "r", locking=False))

    def find(self, place: Any, name: str, depth: int = 0) -> Any:
        """Gives the object of this name, or None if there is none."""
        if depth > _MOST_LINKS:
            raise DataError(f"has more than {_MOST_LINKS} links in a row, or a loop of them; name the data set itself")
        h5py, place = _h5py(), place.file if name.startswith("/") else place
        for link_name in filter(None, name.split("/")):
            link = place.get(link_name, getlink=True) if isinstance(place, h5py.Group) else None
            if isinstance(link, h5py.ExternalLink):
                place = self.find(self._opened(link.filename, place), link.path, depth + 1)
            elif isinstance(link, h5py.SoftLink):
                place = self.find(place, link.path, depth + 1)
            else:
                place = None if link is None else place[link_name]
        return place

    def chunks_of(self, data: Any) -> tuple[int, ...] | None:
        """Gives the chunk sizes of a data set that has been `checked`, or None if it has no chunks.

        A virtual data set is taken to have the chunks of its first source that has any.
        """
        if self._source_chunks is None:
            return None
        return tuple(map(min, ((1,) * data.ndim + self._source_chunks)[-data.ndim :], data.shape))

    def checked(self, data: Any, depth: int = 0) -> Any:
        """Gives the data set, once all that its values come from is known to be there and inside the folder."""
        h5py = _h5py()
        _load_filters(data)
        self._source_chunks = self._source_chunks or data.chunks
        for source in data.virtual_sources() if data.is_virtual else ():
            file = data.file if source.file_name == "." else self._opened(source.file_name, data)
            if not isinstance(inner := self.find(file, source.dset_name, depth + 1), h5py.Dataset):
                raise DataError(f"links to {source.file_name}:{source.dset_name}, which is not there")
            self.checked(inner, depth + 1)
        if not data.external:
            return data
        if depth:
            raise DataError("has a virtual data set over external storage; copy it into one file with h5repack")
        for name, _, _ in data.external:
            self._inside(name, data)
        return self._with_storage_beside(data)

    def _with_storage_beside(self, data: Any) -> Any:
        """Opens a data set again, to seek its external storage beside its file and not in the current folder."""
        h5py, path = _h5py(), os.path.realpath(data.file.filename)
        access = h5py.h5p.create(h5py.h5p.DATASET_ACCESS)
        access.set_efile_prefix(os.fsencode(os.path.dirname(path)))
        # All who open a file by its name share its data sets, and so their prefix.
        stream = self._resources.enter_context(open(path, "rb"))  # noqa: SIM115
        file = self._resources.enter_context(h5py.File(stream, "r"))
        return h5py.Dataset(h5py.h5d.open(file.id, data.name.encode(), access))

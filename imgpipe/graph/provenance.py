"""Records what a chain did to positions, channels and the meaning of values, to tell which metadata is still true."""

import enum
from collections.abc import Sequence
from typing import NamedTuple

from imgpipe.graph.placement import IN_PLACE, Placement
from imgpipe.graph.types import Shape, Y


class Keeps(enum.Flag):
    """Lists what a stage leaves true. A chain keeps only what all of its stages keep."""

    NOTHING = 0
    SPACING = enum.auto()
    """Pixels lie as far apart as the image's `placement` says."""
    ORIGIN = enum.auto()
    """The first pixel lies where the image's `placement` says."""
    PLACES = SPACING | ORIGIN
    """Each pixel lies where the image's `placement` says."""
    CHANNELS = enum.auto()
    """Each channel is still the band or colour that the image's `channels` say."""
    UNIT = enum.auto()
    """Values are in the same unit, as a difference is."""
    SCALE = enum.auto()
    """A value still stands for the same physical value, as an average does."""
    VALUES = enum.auto()
    """Each value is one of the input's, so class numbers still mean their classes."""
    DETAIL = enum.auto()
    """Neighbouring pixels were not mixed, so a mosaic's colours and a video's fields are still apart."""
    MIXTURES = enum.auto()
    """Mixing the channels before it or after it gives the same result, as a change of colour space would."""

    # The usual kinds of stage.
    AS_FILTER = PLACES | CHANNELS
    AS_CURVE = PLACES | CHANNELS | DETAIL
    AS_AVERAGE = PLACES | CHANNELS | UNIT | SCALE | MIXTURES
    AS_CHOICE = PLACES | CHANNELS | UNIT | SCALE | VALUES
    AS_COPY = PLACES | CHANNELS | UNIT | SCALE | VALUES | DETAIL | MIXTURES


class Provenance(NamedTuple):
    """Says how a result of shape `after` came from an input of shape `before`. By default it is untouched."""

    placement: Placement = Placement()
    channels: Sequence[int] | None = range(1)
    """For each of the result's channels, the input's that it stands for. None if they are new."""
    kept: Keeps = Keeps.AS_COPY
    before: Shape = Shape()
    after: Shape = Shape()
    channels_were_frames: bool = False
    """Whether the result's channels were a stack's C axis, for which `placement` then speaks."""
    has_classes: bool = False
    """Whether the result holds class numbers."""
    is_physical: bool = False
    """Whether the input's scales and offsets were applied to its stored values."""

    @property
    def pixels_stay(self) -> bool:
        """Tells whether the result has the input's rows and columns, each in its place."""
        has_same_size = self.before[Y:] == self.after[Y:]
        return Keeps.PLACES in self.kept and self.placement.affine == IN_PLACE and has_same_size

    @property
    def frames_stay(self) -> bool:
        """Tells whether the result has the input's frames, each in its place."""
        return not self.placement.picks

    @property
    def channels_stay(self) -> bool:
        """Tells whether the result has the input's channels, each in its place."""
        return self.channels is not None and tuple(self.channels) == tuple(range(self.before.channels))

    @property
    def is_untouched(self) -> bool:
        return self.kept == Keeps.AS_COPY and self.pixels_stay and self.frames_stay and self.channels_stay

    def of_frames(self) -> "Provenance":
        """Gives what holds for all of the result's frames. One tile has its own place, and several have none."""
        placement, is_known = self.placement.of_frames()
        return self._replace(placement=placement, kept=self.kept if is_known else self.kept & ~Keeps.ORIGIN)

    def of_channels(self, chosen: slice) -> "Provenance":
        """Gives the provenance of a file which holds only some of the result's channels."""
        count = len(range(self.after.channels)[chosen])
        if self.channels_were_frames:
            placement = self.placement.picking("c", self.after.channels, [range(self.after.channels)[chosen]])
            return self._replace(placement=placement, after=self.after._replace(channels=count))
        channels = None if self.channels is None else self.channels[chosen]
        return self._replace(channels=channels, after=self.after._replace(channels=count))

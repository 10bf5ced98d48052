"""Declares `expr`, which computes a user's own formula. `pipeline/expressions/` parses and applies its text."""

from collections.abc import Callable
from typing import Annotated, Any

from imgpipe.graph.content import Content
from imgpipe.graph.provenance import Keeps
from imgpipe.toolkit import kinds
from imgpipe.toolkit.declare import Reads, stage
from imgpipe.toolkit.image import Image
from imgpipe.toolkit.kinds import Fills
from imgpipe.toolkit.options import Fill

FAMILY = "Arithmetic"

Applied = Callable[[Image, str, Fills], Image]


@stage("'sqrt(v * white)'", keeps=Keeps.AS_CURVE, reads=Reads.OWN)
def expr(
    image: Image,
    text: Annotated[Applied | None, kinds.FORMULA, "The expression."] = None,
    *,
    file: Annotated[str | None, kinds.PATH, "Read the expression from this file instead."] = None,
    set_: Annotated[Any, kinds.SETTINGS, "Give a name a number. Repeat it for more."] = None,
    border: Annotated[str, kinds.PAD_MODE, "What v[dx, dy] finds outside the image."] = "replicate",
    value: Fill = 0,
) -> Image:
    """Compute with Python's syntax, as in (r - g) / (r + g) or log(v - blur(v, sigma=9)).

    v is the image, c0, c1... or r, g, b and a its channels, x, y, z, t and c the coordinates, and v[dx, dy] a
    neighbour. Every stage is a function, and read("FILE") is another image. The last line is the result; a tuple gives
    channels. The text is parsed, and never run as code.
    """
    assert text is not None  # the pipeline has made it a function, also of --file and --set
    return text(image._replace(content=Content.NUMBERS) if image.content is Content.PICTURE else image, border, value)

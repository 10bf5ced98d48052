"""Reads and writes text with commas between its numbers."""

from imgpipe.formats.text import Text


class Csv(Text):
    """Handles .csv as any text of numbers. It is the extension that makes `Text` write commas."""

    name = "csv"
    extensions = ("csv",)


FORMAT = Csv()

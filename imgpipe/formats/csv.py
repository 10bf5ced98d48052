"""Text with commas between its numbers."""

from imgpipe.formats.text import Text


class Csv(Text):
    name = "csv"
    extensions = ("csv",)


FORMAT = Csv()

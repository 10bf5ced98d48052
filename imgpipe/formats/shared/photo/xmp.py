"""Reads XMP into a tree, and writes that again. A name counts by its namespace, whatever prefix stands for that."""

import contextlib
from collections.abc import Callable, Iterator
from typing import NamedTuple

RDF = "http://www.w3.org/1999/02/22-rdf-syntax-ns#"
_START, _END = '<?xpacket begin="\ufeff" id="W5M0MpCehiHzreSzNTczkc9d"?>', '<?xpacket end="w"?>'
_DEEPEST = 64
_IN_TEXT = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;", "\r": "&#13;"})
_IN_ATTRIBUTE = _IN_TEXT | str.maketrans({'"': "&quot;", "\n": "&#10;", "\t": "&#9;"})


class Name(NamedTuple):
    """Names an element or an attribute: by its namespace, its name in that, and the prefix that the file used."""

    space: str
    local: str
    prefix: str = ""

    def __str__(self) -> str:
        return f"{self.prefix}:{self.local}" if self.prefix else self.local

    def is_rdf(self, *names: str) -> bool:
        """Tells whether this is one of these names in RDF's namespace."""
        return self.space == RDF and self.local in names


class Element(NamedTuple):
    """Holds an element of XML. In XMP, one that has children has no text."""

    name: Name
    attributes: dict[Name, str]
    children: list["Element"]
    text: str = ""

    def fields(self) -> list["Element"]:
        """Gives the attributes as elements, and then the children: XMP may spell a property either way."""
        return [*(Element(name, {}, [], text) for name, text in self.attributes.items()), *self.children]

    def names(self) -> Iterator[Name]:
        """Yields every name in the tree."""
        yield self.name
        yield from self.attributes
        for child in self.children:
            yield from child.names()

    def without(self, is_unwanted: Callable[[Name, str], bool]) -> "Element":
        """Leaves out attributes and elements at any depth, as judged by their names and texts."""
        attributes = {name: text for name, text in self.attributes.items() if not is_unwanted(name, text)}
        children = [each.without(is_unwanted) for each in self.children if not is_unwanted(each.name, each.text)]
        return Element(self.name, attributes, children, self.text)


def parsed(packet: bytes) -> Element | None:
    """Gives the outermost element, or None if it is damaged. Comments and whatever follows it are passed over."""
    from xml.parsers import expat

    outside = Element(Name("", ""), {}, [])
    opened: list[tuple[Element, list[str]]] = [(outside, [])]

    def start(name: str, attributes: dict[str, str]) -> None:
        if len(opened) > _DEEPEST:
            refuse()
        opened.append((Element(_name(name), {_name(key): text for key, text in attributes.items()}, []), []))

    def end(_: str) -> None:
        element, texts = opened.pop()
        opened[-1][0].children.append(element if element.children else Element(*element[:3], "".join(texts)))

    def refuse(*_: object) -> None:
        raise ValueError

    parser = expat.ParserCreate(namespace_separator=" ")
    parser.namespace_prefixes = parser.buffer_text = True
    parser.StartElementHandler, parser.EndElementHandler = start, end
    parser.CharacterDataHandler = lambda text: opened[-1][1].append(text)
    parser.StartDoctypeDeclHandler = refuse  # XMP has none, and its entities could grow without end
    with contextlib.suppress(expat.ExpatError, ValueError, LookupError):
        parser.Parse(packet, True)
    return outside.children[0] if outside.children else None


def _name(spelled: str) -> Name:
    """Reads a name as expat gives it: the namespace and the prefix are there only if it has them."""
    words = spelled.split(" ")
    return Name(*words) if len(words) > 1 else Name("", spelled)


def packet_of(properties: list[Element]) -> Element:
    """Gives a whole tree that has just these properties."""
    description = Element(rdf("Description"), {rdf("about"): ""}, properties)
    return Element(Name("adobe:ns:meta/", "xmpmeta", "x"), {}, [Element(rdf("RDF"), {}, [description])])


def properties_of(element: Element) -> Iterator[Element]:
    """Yields what a tree says of the picture itself, and not the fields of the structures inside that."""
    for child in element.children:
        yield from child.fields() if element.name.is_rdf("RDF") else properties_of(child)


def rdf(local: str) -> Name:
    """Gives a name in RDF's namespace."""
    return Name(RDF, local, "rdf")


def packed(root: Element) -> bytes:
    """Writes a tree as a packet in UTF-8."""
    return (_START + _written(root, {"": "", "xml": "http://www.w3.org/XML/1998/namespace"}) + _END).encode()


def _written(element: Element, declared: dict[str, str]) -> str:
    """Writes an element. `declared` has the namespace for which each prefix stands around it."""
    own = [element.name, *(name for name in element.attributes if name.prefix)]
    # Some readers look for the namespaces of properties only on the description that holds them.
    below = element.names() if element.name.is_rdf("Description") else ()
    used = {name.prefix: name.space for name in below if name.prefix} | {name.prefix: name.space for name in own}
    new = {prefix: space for prefix, space in used.items() if declared.get(prefix) != space}
    pairs = [*((f"xmlns:{prefix}".rstrip(":"), space) for prefix, space in new.items()), *element.attributes.items()]
    attributes = "".join(f' {name}="{text.translate(_IN_ATTRIBUTE)}"' for name, text in pairs)
    inside = declared | new if new else declared
    content = element.text.translate(_IN_TEXT) + "".join(_written(child, inside) for child in element.children)
    return f"<{element.name}{attributes}>{content}</{element.name}>"

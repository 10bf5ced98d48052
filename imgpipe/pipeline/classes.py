"""Keeps class numbers from being mixed. What a stage declares decides whether it keeps them, or is refused."""

from typing import Any

from imgpipe.graph.content import Content
from imgpipe.graph.provenance import Keeps
from imgpipe.messages.errors import UsageError
from imgpipe.pipeline.steps import Step
from imgpipe.toolkit import kinds
from imgpipe.toolkit.declare import Given, Option, Stage
from imgpipe.toolkit.image import Image


def default_for(option: Option, image: Image) -> Any:
    """Gives the value of an option that was not given, and whose default may be another for classes."""
    return option.for_classes.default if option.for_classes and image.has_classes else option.default


def kept_by(stage: Stage, given: Given, image: Image) -> Keeps:
    """Gives what a stage leaves true of this image. One that passes classes on, on their own scale, chooses them."""
    kept = stage.keeps(given)
    replaces_pixels = any(option.kind is kinds.LAYER for option in stage.options.values())
    if not image.has_classes or (stage.has_limit(given) and not replaces_pixels):  # a limit may be no class
        return kept
    chooses = Keeps.SCALE in kept and stage.gives(image, given) is Content.CLASSES
    return kept | Keeps.VALUES if chooses else kept


def content_after(step: Step, given: Given, image: Image, result: Image, *, is_unchanged: bool) -> Content:
    """Gives what a step's result holds. It refuses to average classes, unless a method for that was asked for."""
    stage, kept = step.stage, kept_by(step.stage, given, image)
    declared = stage.gives(image, given)
    keeps_values = Keeps.VALUES in kept or (image.has_classes and (is_unchanged or stage.takes_formula))
    if image.has_classes and not keeps_values:
        if _averages(stage, kept) and not _has_own_method(step):
            raise UsageError(
                "would average class numbers, which makes classes that are not there; use median, or resize with no "
                "--method. To take them for plain numbers, put mul --with 1 first; for a palette's colours, "
                "give --palette colours"
            )
        declared = stage.gives(image._replace(content=Content.PICTURE), given)
    return declared or (result.content if keeps_values or result.content is Content.NUMBERS else Content.PICTURE)


def with_content(image: Image, content: Content) -> Image:
    """Gives the image with this content. Only classes have objects that run along an axis."""
    return image._replace(content=content, objects_span=image.objects_span if content is Content.CLASSES else None)


def _averages(stage: Stage, kept: Keeps) -> bool:
    """Tells whether a stage that does not choose among values gives ones between them, from other pixels or frames."""
    return Keeps.SCALE in kept and (Keeps.DETAIL not in kept or stage.averages is not None)


def _has_own_method(step: Step) -> bool:
    """Tells whether the user gave an option that has another default for classes, such as --method."""
    return any(step.stage.options[name].for_classes and value is not None for name, value in step.options.items())

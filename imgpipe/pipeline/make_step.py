"""Makes a step from its options as users give them, among which may be an expression."""

from collections.abc import Mapping
from typing import Any

from imgpipe.messages import notes
from imgpipe.messages.errors import naming
from imgpipe.pipeline.steps import Step, checked_step, parsed_option
from imgpipe.toolkit.declare import Stage


def make_step(stage: Stage, given: Mapping[str, Any]) -> Step:
    """Makes a step. `given` maps parameter names to values as users give them, or to branches; None is the default."""
    files: list[str] = []
    with notes.gathered() as noted:
        options = {
            name: parsed_option(stage, option, given[name], files)
            for name, option in stage.options.items()
            if given.get(name) is not None
        }
        if stage.takes_formula:
            from imgpipe.pipeline.expressions import with_formula

            with naming(stage.name):
                options = with_formula(options, files)
        return checked_step(stage, options)._replace(files=tuple(files), notes=tuple(noted))

"""Templates for the names of outputs."""

import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from imgpipe.jobs.names import check_template, render
from imgpipe.messages.errors import UsageError


@pytest.mark.posix
def test_a_file_name_is_not_a_template():
    assert render("{stem}-{name}-{index:03}.{ext}", "a/{ext}\\1.jpg", 7, "png") == "{ext}\\1-{ext}\\1.jpg-007.png"


@given(
    st.lists(
        st.sampled_from([*"{}/\\.a:0\0", "..", "{stem}", "{index}", "{ext}", "{stem.__class__}", "{0}"]), max_size=8
    ).map("".join)
)
def test_any_template_stays_in_the_folder_or_is_refused(template):
    try:
        name = render(check_template(template), "in.png", 0, "png")
    except UsageError as error:
        assert str(error)
    else:
        assert os.path.normpath(os.path.join("out", name)).startswith("out" + os.sep) and "{" not in name

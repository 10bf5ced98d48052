"""The short help, and what a shell completes."""

import pytest
from click.shell_completion import ShellComplete

from imgpipe.cli import main_command


def completions(line):
    *words, start = line.split(" ")
    found = ShellComplete(main_command(), {}, "imgpipe", "").get_completions(words, start)
    return [each.value if each.type == "plain" else f"<{each.type}>" for each in found]


@pytest.mark.parametrize("name", ["blur", "run", "convert"])
def test_the_short_help_has_the_everyday_options(command, name):
    short, full = (command(f"{name} {flag}").stdout.decode() for flag in ("--help", "--help-all"))
    for flag in ("--output", "--size", "--name", "--quality", "-r, --recursive"):
        assert f" {flag} " in short and f" {flag} " in full
    assert " --pitch " in full and " --pitch " not in short


@pytest.mark.parametrize(
    "words",
    [
        *("add --with", "conv --kernel", "conv1d --kernel", "deconvolve --psf", "lut --table", "mix --matrix"),
        *("warp --map", "erode --footprint", "stats --by", "align --shifts", "expr --file", "run --file"),
        *("blur --preview", "blur -o", "blur --files-from", "compare --mask", "compare --diff", "blur"),
    ],
)
def test_paths_are_completed_where_a_file_may_go(words):
    assert completions(f"{words} sam") == ["<file>"]


def test_choices_and_numbers_are_no_paths():
    assert completions("blur --border ref") == ["reflect"]
    assert completions("blur --sigma ") == []
    assert completions("align --reference fi") == ["<file>", "first"]

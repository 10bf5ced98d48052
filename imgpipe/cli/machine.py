"""Defines the commands about the machine: `devices` and `warm`."""

import json

import click

from imgpipe.cli import options
from imgpipe.machine import system
from imgpipe.machine.tasks import core_count
from imgpipe.messages.errors import DeviceError
from imgpipe.toolkit import kinds


def devices_command(summary: str) -> click.Command:
    def callback(**values: bool) -> int:
        from imgpipe.backends.cpu.native import level
        from imgpipe.backends.cuda import describe_gpus

        devices = [{"device": "cpu", "usable": True, "detail": f"{core_count()} cores, {level()} instructions"}]
        try:
            devices += [{"device": "gpu", "usable": True, "detail": detail} for detail in describe_gpus()]
        except DeviceError as error:
            devices.append({"device": "gpu", "usable": False, "detail": str(error)})
        lines = (
            f"{each['device']}: {'usable' if each['usable'] else 'not usable'}: {each['detail']}" for each in devices
        )
        click.echo(json.dumps(devices) if values["json"] else "\n".join(lines))
        return 0

    params = options.section("Options", [("--json", kinds.FLAG, "Print JSON.")])
    return options.Command("devices", summary, "devices", callback, params)


def warm_command(summary: str) -> click.Command:
    def callback(command: tuple[str, ...]) -> int:
        if not system.CAN_FORK:
            import subprocess

            click.echo("note: warm workers need Linux, so each call starts as usual", err=True)
            return subprocess.call(command)
        from imgpipe.warm.supervisor import supervise

        return supervise(list(command), click.get_current_context().obj)

    text = (
        f"{summary}\n\n"
        "Workers hold the imports, the CUDA context and compiled "
        "kernels until the command ends. The status is the command's."
    )
    argument = click.Argument(["command"], nargs=-1, required=True, metavar="-- COMMAND...")
    command = options.Command("warm", text, "warm -- bash script.sh", callback, [argument])
    command.allow_interspersed_args = False
    return command

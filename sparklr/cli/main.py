"""The ``sparklr`` command."""

import logging
import os
import signal
import sys
import threading
import traceback
import warnings
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module
from types import FrameType

import click

from sparklr import __version__
from sparklr.cli.console import JvmStderr, logging_to_stderr, say
from sparklr.cli.flags import with_flags
from sparklr.errors import InputError, interrupt_behind
from sparklr.storage.location import redact

# The module that has each command.
COMMANDS = {
    "train": "training",
    "score": "applying",
    "evaluate": "applying",
    "show": "show",
    "export": "applying",
    "retrain": "training",
    "history": "store",
    "promote": "store",
    "rollback": "store",
}


def load_command(name: str) -> click.Command:
    return getattr(import_module(f"sparklr.cli.{COMMANDS[name]}"), f"{name}_command")


class _Commands(click.Group):
    """Imports a command's module only when that command is run."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return load_command(cmd_name) if cmd_name in COMMANDS else None


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(__version__, prog_name="sparklr")
def _sparklr() -> None:
    """Logistic regression on Spark, from a raw table to a promoted model."""


class _Stopped(KeyboardInterrupt):
    """A signal, raised so that scratch files are removed on the way out.

    Py4J abandons a call for a KeyboardInterrupt alone. After anything else, the next call gets that one's reply.
    """


def _stop(number: int, frame: FrameType | None) -> None:
    # A second signal is for someone who will not wait for the cleaning up.
    signal.signal(number, signal.SIG_DFL)
    # This thread's connection to the JVM may be in the middle of a call.
    canceller = threading.Thread(target=_cancel_jobs, daemon=True)
    canceller.start()
    canceller.join(5)
    raise _Stopped(number)


def _cancel_jobs() -> None:
    # Spark may not have started, and an import here could wait on the interrupted thread.
    with suppress(Exception):
        sys.modules["sparklr.spark.compat"].cancel_all_jobs()


def run(arguments: Sequence[str]) -> int:
    """Run a command, and return its exit code."""
    with logging_to_stderr():
        try:
            return _sparklr.main(list(arguments), "sparklr", standalone_mode=False) or 0
        except click.exceptions.NoArgsIsHelpError as error:
            say(error.format_message())
        except click.ClickException as error:
            say(f"Error: {redact(error.format_message())}")
        except InputError as error:
            say(f"Error: {with_flags(redact(str(error)))}")
        except (Exception, _Stopped) as error:
            if (stopped := interrupt_behind(error)) is None:
                say(redact(traceback.format_exc()))
                return 1
            say("Stopped. Run the same command again to carry on.")
            return 128 + (stopped.args[0] if isinstance(stopped, _Stopped) else signal.SIGINT)
    return 2


def main(*command: str) -> None:
    """The entry point. The scripts for spark-submit each name their ``command``."""
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, _stop)
    if "PYSPARK_GATEWAY_PORT" in os.environ:
        sys.stderr = JvmStderr()
    # Py4J logs a traceback of every interrupted call, through the root logger.
    logging.getLogger().addHandler(logging.NullHandler())
    # PySpark warns about its own support for pandas, through which no data goes here.
    warnings.filterwarnings("ignore", category=FutureWarning, module="pyspark")
    sys.exit(run([*command, *sys.argv[1:]]))

"""The `fer-jax` command: arguments in, text out."""

import argparse
import io
import logging
import os
import sys
from collections.abc import Sequence

import fer_jax
from fer_jax.cli import commands, predict
from fer_jax.errors import DivergedError, InputError, UnreadableError


def main(arguments: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a name that the terminal cannot show is no error
    parser = _parser()
    options, rest = parser.parse_known_args(arguments)
    if rest and options.command is not commands.train:
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    logger = logging.getLogger("fer_jax")
    logger.handlers, logger.propagate = [logging.StreamHandler()], False
    logger.setLevel(logging.INFO)
    try:
        options.overrides = _overrides(rest)
        output = options.command(options)
        for text in [output] if isinstance(output, str) else output:
            print(text, flush=True)
    except BrokenPipeError:  # the reader, such as `head`, has had enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (InputError, DivergedError, UnreadableError, OSError) as error:
        print(f"fer-jax: {error}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    except KeyboardInterrupt:
        print("fer-jax: interrupted", file=sys.stderr)
        return 130
    return 0


class _Parser(argparse.ArgumentParser):
    def format_help(self) -> str:
        if self.get_default("command") is not commands.train:
            return super().format_help()
        from fer_jax.cli import presets  # only now, so that no other command waits for the config's libraries

        return f"{super().format_help()}\n{presets.describe()}"


def _parser() -> argparse.ArgumentParser:
    parser = _Parser("fer-jax", description="Facial expression recognition and small-image classification.")
    parser.add_argument("--version", action="version", version=f"fer-jax {fer_jax.__version__}")
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")

    def add(
        command: commands.Command, *, model: bool = False, data: bool = False, json: bool = False
    ) -> argparse.ArgumentParser:
        sub = subparsers.add_parser(
            command.__name__, help=command.__doc__, description=command.__doc__, allow_abbrev=False
        )
        sub.set_defaults(command=command)
        if model:
            sub.add_argument("--model", metavar="RUN", help="a finished run's folder (default: the bundled face model)")
            sub.add_argument(
                "--code", metavar="FILE.py:Class", help="its network's code, if it was saved without a graph"
            )
        if data:
            sub.add_argument("data", metavar="DATA", help="a file, a folder, or tfds:NAME")
            sub.add_argument("--votes", metavar="FILE", help="FER+ votes to use with fer2013.csv")
            sub.add_argument("--layout", metavar="PATTERN", help="what each folder level is, such as group/class")
            sub.add_argument("--labels", metavar="MAP", help="names for numeric labels, such as 1=surprise,2=fear")
            sub.add_argument("--faces", choices=["auto", "detect", "cropped"], help="which photos to cut to the face")
        if json:
            sub.add_argument("--json", action="store_true", help="print JSON instead of text")
        return sub

    train = add(commands.train)
    train.add_argument("--config", required=True, metavar="NAME[:VARIANTS]", help="a preset, or a config file's path")
    train.add_argument("--workdir", metavar="FOLDER", help="the run's folder (default: runs/NAME)")
    several = train.add_argument_group("several hosts", "Found by itself under SLURM, Open MPI and on a Cloud TPU.")
    several.add_argument("--coordinator", metavar="NAME:PORT", help="the first host, and a free port on it")
    several.add_argument("--hosts", type=int, metavar="N", help="how many there are; 1 trains alone, even in a cluster")
    several.add_argument("--host-index", type=int, metavar="I", help="this one's, from 0")
    audit = add(commands.audit, data=True, json=True)
    audit.add_argument("--pairs", metavar="FILE", help="also draw a sheet of the near copies, as .png or .html")
    evaluate = add(commands.evaluate, model=True, data=True, json=True)
    evaluate.add_argument("--shared-classes", action="store_true", help="choose only among the classes that both have")
    evaluate.add_argument("--classes", metavar="A,B,...", help="score only these classes, and choose among them")
    evaluate.add_argument("--workdir", metavar="FOLDER", help="also write results, predictions and a report here")
    evaluate.add_argument("--no-pictures", action="store_true", help="keep the data's images out of that report")
    add(commands.features, model=True, data=True).add_argument("out", metavar="OUT.npz")
    predict.add_arguments(add(predict.predict, model=True))
    export = add(commands.export)
    export.add_argument("run", metavar="RUN", help="a finished run's folder, or bundled")
    export.add_argument("out", metavar="OUT.onnx")
    compare = add(commands.compare)
    compare.add_argument("runs", nargs="+", metavar="FOLDER", help="that of a run, a sweep or an evaluation")
    compare.add_argument("--format", choices=["text", "markdown", "csv", "latex"], default="text")
    compare.add_argument("--columns", metavar="A,B,...", help="those to keep, such as 'test,macro F1,p'")
    compare.add_argument("--keep-order", action="store_true", help="do not rank, and test each row against the first")
    compare.add_argument("--group-seeds", action="store_true", help="one row for the folders that differ only in seed")
    compare.add_argument("--by-data", action="store_true", help="a row for each model, a column for each data set")
    return parser


def _overrides(words: list[str]) -> dict[str, str]:
    """Reads `--config.a.b=value`, `--config.a.b value`, and `--config.a.b` alone for true."""
    overrides: dict[str, str] = {}
    while words:
        word = words.pop(0)
        if not word.startswith("--config."):
            raise InputError(f"{word} is not an option of train. Fields are set as in --config.train.epochs=20")
        name, equals, text = word.removeprefix("--config.").partition("=")
        if not equals:
            text = words.pop(0) if words and not words[0].startswith("--") else "true"
        overrides[name] = text
    return overrides

"""taskberth run"""

from argparse import ArgumentParser, Namespace

from taskberth.cli import options
from taskberth.engines import choose_engine, installed_engines


def configure(parser: ArgumentParser) -> None:
    options.add_workflow(parser)
    parser.add_argument(
        "-d", "--dir", help="where to make the run's folder; DIR/. to use DIR itself"
    )
    parser.add_argument("-v", "--verbose", action="store_true", help="show the engine's own log")
    options.add_env(parser)
    options.add_settings(parser, options.RUNNING)
    parser.set_defaults(engines=(engines := installed_engines()))
    for engine in engines:
        engine.add_options(parser, running=True)


def main(arguments: Namespace) -> int:
    arguments.env = options.read_env(arguments.env)
    settings = options.load_settings(arguments)
    return choose_engine(arguments, unpack_in=arguments.dir or ".").run(arguments, settings)

"""What the examples share: their options, and putting a run's questions to the person at the terminal."""

import argparse
import asyncio
import io
import json
import signal
import sys

from sennit import LLM, Approval, SennitError

YES_OR_NO = {"y": True, "yes": True, "n": False, "no": False}


def launch(main, description, add_options=None):
    """Call `main(model, store)` with the command line's options. With no --model, `model` is None.

    `add_options` gets the parser, and `main` gets the options that it adds by their names.
    """
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--model", metavar="PROVIDER:NAME", help="default: rules, which need no key")
    parser.add_argument(
        "--max-tokens", metavar="N", type=int, default=400, help="the cap on one reply (%(default)s)"
    )
    parser.add_argument("--store", metavar="FILE", default=":memory:", help="keep the runs, or carry them on")
    if add_options:
        add_options(parser)
    options = parser.parse_args()
    if isinstance(sys.stdout, io.TextIOWrapper):  # the terminal's encoding may lack a model's characters
        sys.stdout.reconfigure(errors="backslashreplace")
    own = {
        name: value for name, value in vars(options).items() if name not in ("model", "max_tokens", "store")
    }
    try:
        model = LLM(options.model, max_tokens=options.max_tokens) if options.model else None
        print(f"Model: {model.name}" if model else "No --model is given, so rules answer in a model's place.")
        asyncio.run(main(model, options.store, **own))
    except SennitError as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit(130)


async def finish(rt, runnable, input=None, *, id, thread=None, limits=None):
    """Start the run with this id, or carry it on, and return it when it is done. Exit if it cannot be."""
    run = await rt.start(runnable, input, id=id, thread=thread, limits=limits)
    if run.status == "failed":
        await rt.resume(run.id, limits=limits)
    while (run := await rt.wait(run.id)).status == "waiting":
        # Parallel branches ask in any order, and piped answers need a fixed one.
        await answer(rt, min(run.questions, key=lambda question: question.prompt))
    if run.status != "done":
        sys.exit(f"The run {run.id!r} failed: {run.error.message}" if run.error else "The run was cancelled.")
    return run


async def answer(rt, question):
    print(json.dumps(question.about, indent=2, ensure_ascii=False))
    takes_reason = question.kind == "approval"
    while True:
        line = read(f"{question.prompt} [{'y, n, or what to change' if takes_reason else 'y or n'}] ")
        if line is None:
            print("\nNo answer, so the question stays open. With --store FILE, the next start asks it again.")
            sys.exit(0)
        if line.lower() in YES_OR_NO:
            return await rt.answer(question.id, YES_OR_NO[line.lower()], by="terminal")
        if line and takes_reason:
            return await rt.answer(question.id, Approval(False, line), by="terminal")


def read(prompt):
    """A line, or None at the end of the input. It may block the loop, since the only run is waiting."""
    # asyncio's own handler would leave Ctrl-C unheard until the line is entered.
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        line = input(prompt).strip()
    except EOFError:
        return None
    finally:
        signal.signal(signal.SIGINT, handler)
    if not sys.stdin.isatty():
        print(line)
    return line

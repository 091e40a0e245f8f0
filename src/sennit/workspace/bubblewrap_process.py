"""Starts one bubblewrap process, reads its output, and ends it along with all that it started."""

import json
import os
import select
import signal
import socket
import subprocess
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryFile

from sennit.workspace.output import Output

_SCRIPT = "/run/command"
_START_SECONDS = 60

# The command starts only when this process answers. By then bubblewrap is set to die with its parent, so a
# kill at any moment leaves nothing running.
_LAUNCH = f'ulimit -c 0; ulimit -u "$0" 2>/dev/null; echo >&0 && read && exec /bin/bash {_SCRIPT} </dev/null'


class NotStarted(Exception):
    """Bubblewrap could not make the sandbox. The text is what it printed."""


class BubblewrapProcess:
    """This is a sandbox whose command is running."""

    def __init__(self, process: "subprocess.Popen[bytes]") -> None:
        assert process.stdout
        self._process, self._pipe, self._is_open = process, process.stdout.fileno(), True
        self.output = Output()
        self.init: int | None = None
        """This is the host's id for the sandbox's first process, whose death kills all the others."""

    @property
    def root(self) -> Path:
        return Path(f"/proc/{self.init}/root")

    def wait(self, seconds: float) -> int | None:
        """Collect output for a while. Return the exit code as soon as there is one."""
        end = time.monotonic() + seconds
        while self._is_open and (left := end - time.monotonic()) > 0 and _is_readable(self._pipe, left):
            self._read()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(0 if self._is_open else seconds)
        return self._process.returncode

    def end(self) -> None:
        """Kill whatever is left, wait until all of it is dead, and collect the last output."""
        self._process.kill()
        self._process.wait()
        # The first process becomes a zombie only after the kernel has ended all the others.
        while self._is_init_alive():
            assert self.init
            with suppress(ProcessLookupError):
                os.kill(self.init, signal.SIGKILL)
            time.sleep(0.0005)
        while self._is_open and _is_readable(self._pipe, 0):
            self._read()

    def follow(self, init: int) -> None:
        self.init, self._started_at = init, _state(init)[1]

    def _is_init_alive(self) -> bool:
        if self.init is None:
            return False
        # The time of the start tells it from a later process with the same id.
        state, started_at = _state(self.init)
        return state not in "ZX" and started_at == self._started_at

    def _read(self) -> None:
        data = os.read(self._pipe, 1 << 16)
        self.output.add(data)
        self._is_open = bool(data)


@contextmanager
def started(
    program: str, options: Sequence[str], files: Mapping[str, str], command: str, max_processes: int | None
) -> Iterator[BubblewrapProcess]:
    """Run a command, with `files` added to the sandbox by path. When the block ends, the sandbox is dead."""
    with ExitStack() as stack:
        ours, theirs = map(stack.enter_context, socket.socketpair())
        info = _file_with(stack, "")
        texts = {path: _file_with(stack, text) for path, text in {**files, _SCRIPT: command}.items()}
        copies = [
            word
            for path, number in texts.items()
            for word in ("--perms", "0555", "--file", str(number), path)
        ]
        words = [*copies, *options, "--info-fd", str(info)]
        # Options may hold keys, and anyone on the machine can read a command line.
        sender, receiver = map(stack.enter_context, socket.socketpair())
        arguments = receiver.fileno()
        process = subprocess.Popen(
            [
                program,
                "--args",
                str(arguments),
                "/bin/bash",
                "--norc",
                "-c",
                _LAUNCH,
                str(max_processes or "hard"),
            ],
            stdin=theirs.fileno(),
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            pass_fds=[arguments, info, *texts.values()],
            # The sandbox's first process is a copy of bubblewrap, and a command can read its environment.
            env={},
            cwd="/",
            umask=0o022,
            start_new_session=True,
        )
        running = BubblewrapProcess(stack.enter_context(process))
        stack.callback(running.end)
        theirs.close()
        receiver.close()
        # Bubblewrap is still waiting for its options, so all that it starts inherits this.
        _lower_priority(process.pid)
        with sender, suppress(ConnectionError):
            sender.sendall(b"".join(os.fsencode(word) + b"\0" for word in words))
        if not (_is_readable(ours.fileno(), _START_SECONDS) and ours.recv(1)):
            running.end()
            raise NotStarted(running.output.text().strip())
        running.follow(json.loads(os.pread(info, 1 << 16, 0))["child-pid"])
        if not os.access(running.root / "proc" / "1" / "status", os.R_OK):
            raise NotStarted(f"{running.root} cannot be read, so the sandbox's limits would not hold")
        ours.sendall(b"\n")
        yield running


def _lower_priority(process: int) -> None:
    """Make the kernel kill the command first if memory runs out between two measurements, and run it last."""
    with suppress(OSError):
        Path(f"/proc/{process}/oom_score_adj").write_text("1000")
    with suppress(OSError):
        os.setpriority(os.PRIO_PROCESS, process, 5)


def _file_with(stack: ExitStack, text: str) -> int:
    file = stack.enter_context(TemporaryFile())  # noqa: SIM115
    file.write(text.encode(errors="surrogateescape"))
    file.seek(0)
    return file.fileno()


def _is_readable(descriptor: int, seconds: float) -> bool:
    poll = select.poll()
    poll.register(descriptor, select.POLLIN)
    return bool(poll.poll(seconds * 1000))


def _state(process: int) -> tuple[str, str]:
    """Return a process's state and the time of its start."""
    try:
        fields = Path(f"/proc/{process}/stat").read_text(errors="replace").rpartition(")")[2].split()
    except (FileNotFoundError, ProcessLookupError):
        return "X", ""
    return fields[0], fields[19]

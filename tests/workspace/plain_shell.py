"""A stand-in for the sandbox, for tests of what the journal does with a command. It confines nothing."""

import subprocess

from sennit.workspace import Completed


class PlainShell:
    def __init__(self, *, has_network=False):
        self.has_network = has_network
        self.commands = []

    def check(self):
        pass

    def run(self, command, folder, *, timeout, stop):
        self.commands.append(command)
        done = subprocess.run(
            command, shell=True, cwd=folder, text=True, capture_output=True, timeout=timeout
        )
        return Completed(done.returncode, done.stdout + done.stderr)

"""A real terminal: a tmux server on a socket of its own."""

import shlex
import subprocess
import tempfile

import psutil

from tests.rig import require_program, wait_for
from tests.rig.cli import COMMAND, environment


class Tmux:
    def __init__(self, command, *, size=(80, 24), cwd=None, env=None):
        """`command` is a shell line, or the arguments of `stoker`. None in `env` unsets."""
        self._folder = tempfile.TemporaryDirectory(prefix="stoker-tmux-")
        self._base = [require_program("tmux"), "-u", "-f", "/dev/null"]
        self._base += ["-S", f"{self._folder.name}/socket"]
        wanted = {"LC_ALL": "C.UTF-8", "SHELL": "/bin/sh", "NO_COLOR": None, "TMUX": None}
        variables = {k: v for k, v in environment(wanted | (env or {})).items() if v is not None}
        if not isinstance(command, str):
            command = shlex.join([*COMMAND, *map(str, command)])
        terminal = variables["TERM"] if "TERM" in (env or {}) else "tmux-256color"
        line = f'TERM={terminal} {command}; echo "exit status $?"; read _'
        width, height = map(str, size)
        session = ["new-session", "-d", "-x", width, "-y", height, line]
        start = [*self._base, "start-server", ";", "set", "-g", "status", "off", ";", *session]
        subprocess.run(start, cwd=cwd, env=variables, check=True)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        subprocess.run([*self._base, "kill-server"], capture_output=True)
        self._folder.cleanup()

    def ask(self, *arguments):
        done = subprocess.run([*self._base, *arguments], capture_output=True, check=True)
        return done.stdout.decode(errors="replace")

    def screen(self, *, colours=False):
        return self.ask("capture-pane", "-p", *(["-e", "-N"] if colours else []))

    def press(self, *keys):
        self.ask("send-keys", *keys)

    def _programs(self):
        shell = psutil.Process(int(self.ask("display-message", "-p", "#{pane_pid}")))
        return shell.children()

    def freeze(self):
        for program in self._programs():
            program.suspend()

    def kill(self):
        for program in self._programs():
            program.kill()

    def thaw(self):
        for program in self._programs():
            program.resume()

    def resize(self, width, height):
        self.ask("resize-window", "-x", str(width), "-y", str(height))

    def wait_for(self, *texts, timeout_s=90):
        """The screen, once it holds all of `texts`."""

        def found():
            screen = self.screen()
            return all(text in screen for text in texts) and screen

        try:
            return wait_for(found, texts, timeout_s)
        except AssertionError as error:
            raise AssertionError(f"{error}\n{self.screen()}") from None

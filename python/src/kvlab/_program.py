"""Finds the kvlab program, and runs it as a server for this process."""

import json
import os
import secrets
import shutil
import subprocess
import tempfile
import weakref
from collections.abc import Sequence
from importlib.metadata import distribution
from pathlib import Path
from urllib.parse import urlparse
from urllib.request import url2pathname

from kvlab._server import KvlabError, Server


def find_program() -> str:
    """Look in KVLAB, on the path, and in the clone that this package was installed from."""
    origin = json.loads(distribution("kvlab").read_text("direct_url.json") or '{"url": ""}')
    built = Path(url2pathname(urlparse(origin["url"]).path)).parent / "bin"
    program = os.environ.get("KVLAB") or shutil.which("kvlab")
    if not program and built.is_absolute():
        program = shutil.which("kvlab", path=built)
    if not program:
        raise KvlabError("not_started", "the program kvlab is missing; run `make install` in the clone, or set KVLAB to its path")
    return program


class Process:
    """A server on a free port of this machine. It ends with `stop`, or with Python."""

    def __init__(self, flags: Sequence[str], data: Path | None) -> None:
        program = find_program()
        scratch = Path(tempfile.mkdtemp(prefix="kvlab-"))
        token = secrets.token_urlsafe()  # other users of the machine can reach its ports
        command = [program, "serve", "--addr", "127.0.0.1:0", "--drain", "0s", "--data", str(data or scratch), *flags]
        with (scratch / "log").open("w") as log:
            # In a session of its own, the server outlives an interrupted cell.
            process = subprocess.Popen(
                command, stdout=subprocess.PIPE, stderr=log, text=True, env={**os.environ, "KVLAB_TOKEN": token}, start_new_session=True
            )
        self.stop = weakref.finalize(self, _stop, process, scratch)
        assert process.stdout is not None
        greeting = process.stdout.readline()
        if not greeting:
            process.wait()
            cause = (scratch / "log").read_text(encoding="utf-8").strip()
            self.stop()
            raise KvlabError("not_started", cause)
        self.server = Server(greeting.split()[-1].rstrip("/"), token)


def _stop(process: "subprocess.Popen[str]", scratch: Path) -> None:
    process.terminate()
    process.communicate()
    shutil.rmtree(scratch)

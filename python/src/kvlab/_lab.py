"""Starts or joins a server, and runs experiments and studies on it."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError
from tqdm.auto import tqdm

from kvlab._program import Process
from kvlab._results import Run, Study
from kvlab._server import Json, KvlabError, Server

# What an experiment or a study is given as: its keys, or its file.
Source = Mapping[str, Any] | str | os.PathLike[str]


class Lab:
    """A kvlab server. Get one from `start` or `connect`."""

    def __init__(self, server: Server, process: Process | None = None) -> None:
        self._server = server
        self._process = process
        # What api/v1/info says: the version, the device, the models and the limits.
        self.info: Json = server.get("info").json()
        if not self.info["authorized"]:
            raise KvlabError("unauthorized", f"{server.url} needs its token; give token=, or set KVLAB_TOKEN")

    @property
    def url(self) -> str:
        """The server's address. OpenAI's routes are under its v1/."""
        return self._server.url

    @property
    def token(self) -> str | None:
        """What the server takes as an API key."""
        return self._server.token

    def run(self, spec: Source | None = None, *, progress: bool = True, **keys: Any) -> Run:
        """Run an experiment, given as a file, a mapping or keywords. Keywords win."""
        frames = self._server.stream({"type": "run", "spec": _read(spec) | keys})
        return self._collect_run(frames, progress)

    def study(self, spec: Source | None = None, *, progress: bool = True, **keys: Any) -> Study:
        """Run a study, given likewise. One that was cut short resumes."""
        frames = _follow(self._server.stream({"type": "study", "study": _read(spec) | keys}), progress)
        return Study(self._server, frames[0]["experiment"], frames[-1]["report"], self._process)

    def estimate(self, spec: Source | None = None, **keys: Any) -> Json:
        """Say what a study would cost, without running it."""
        *_, done = self._server.stream({"type": "study", "study": _read(spec) | keys, "dry_run": True})
        estimate: Json = done["report"]
        return estimate

    def open(self, link: str, *, progress: bool = True) -> Run | Study:
        """Read a stored run or study by its link or its address. It waits for one that is under way."""
        link = link.partition("#")[0].rpartition("/")[2]
        frames = self._server.stream({"type": "follow", "experiment": link})
        if self._server.get(f"links/{link}").json()["kind"] == "study":
            return Study(self._server, link, _follow(frames, progress)[-1]["report"], self._process)
        return self._collect_run(frames, progress)

    def _collect_run(self, stream: Iterable[Json], progress: bool) -> Run:
        frames = _follow(stream, progress)
        plan = next(frame["plan"] for frame in frames if "plan" in frame)
        steps = [frame for frame in frames if frame["type"] == "step"]
        return Run(self._server, frames[0]["experiment"], plan, steps, frames[-1]["result"], self._process)

    def close(self) -> None:
        """Stop a server that `start` started. One that was joined goes on."""
        if self._process:
            self._process.stop()

    def __enter__(self) -> "Lab":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def start(
    model: str | os.PathLike[str] | None = None,
    *,
    data: str | os.PathLike[str] | None = None,
    folders: Sequence[str | os.PathLike[str]] = (".",),
    flags: Sequence[str] = (),
) -> Lab:
    """Start a server for this process.

    `model` is its default model. Without `data`, a folder, its runs are deleted when it
    stops. Studies may read files in `folders`. `flags` are further ones of `kvlab serve`.
    """
    named = [f"--allow-folder={os.fspath(folder)}" for folder in folders]
    if model:
        named.append(f"--model={os.fspath(model)}")
    process = Process([*named, *flags], Path(data).expanduser() if data else None)
    return Lab(process.server, process)


def connect(url: str = "http://127.0.0.1:7878", token: str | None = None) -> Lab:
    """Join a running server. The token is by default that in KVLAB_TOKEN."""
    return Lab(Server(url.rstrip("/"), token or os.environ.get("KVLAB_TOKEN")))


def _read(source: Source | None) -> Json:
    if source is None or isinstance(source, Mapping):
        return dict(source or {})
    path = Path(source)
    try:
        spec = YAML(typ="safe", pure=True).load(path.read_bytes())
    except YAMLError as cause:
        raise KvlabError("invalid", f"{path} cannot be read: {cause}") from cause
    if not isinstance(spec, dict):
        raise KvlabError("invalid", f"{path} is no experiment or study; give a mapping of keys in YAML or JSON")
    return {key: _anchor(value, key, path.parent.resolve()) for key, value in spec.items()}


def _anchor(value: Any, key: object, folder: Path) -> Any:
    """Make the names of files relative to the spec's own folder, as the command line takes them."""
    if isinstance(value, dict):
        return {name: _anchor(item, name, folder) for name, item in value.items()}
    if isinstance(value, list):
        return [_anchor(item, key, folder) for item in value]
    if isinstance(value, str) and key in ("tasks", "file", "certificate", "profile") and (folder / value).is_file():
        return str(folder / value)
    return value


def _follow(frames: Iterable[Json], progress: bool) -> list[Json]:
    """Collect frames, with one bar that shows each phase in turn."""
    collected = []
    max_steps = phase = None
    with tqdm(disable=not progress, leave=False) as bar:
        for frame in frames:
            collected.append(frame)
            if "plan" in frame:
                max_steps = frame["plan"]["max_steps"]
                continue
            if frame["type"] == "step":
                name, done, total = "steps", frame["step"] + 1, max_steps
            elif frame["type"] == "progress":
                name, done, total = f"{frame['phase']} {frame.get('detail', '')}".strip(), frame["done"], frame["total"]
            else:
                continue
            if name != phase:
                phase = name
                bar.set_description(name, refresh=False)
                bar.reset(total or None)
            bar.update(done - bar.n)
    return collected

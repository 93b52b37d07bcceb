"""Finished experiments and studies, as pandas frames, numpy arrays and pages."""

import html
import os
from pathlib import Path

import numpy as np
import numpy.typing as npt
import pandas as pd

from kvlab._program import Process
from kvlab._server import Json, KvlabError, Server

Floats = npt.NDArray[np.float32]

# The most cells that the server puts in one tile.
_TILE_CELLS = 1 << 22


class _Stored:
    """What a server keeps under a link."""

    def __init__(self, server: Server, link: str, process: Process | None) -> None:
        self._server = server
        self._process = process  # a server that was started lives as long as its results
        self.link = link

    @property
    def url(self) -> str:
        """The address of its page."""
        return f"{self._server.url}/e/{self.link}"

    def html(self) -> str:
        """The interactive page, as one file that works offline."""
        return self._server.get(f"links/{self.link}/export").text

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write that page."""
        Path(path).write_bytes(self.html().encode())

    def _repr_html_(self) -> str | None:
        try:
            page = html.escape(self.html())
        except KvlabError:
            return None  # the server has stopped, so Jupyter shows the plain table
        return (
            '<iframe title="kvlab" sandbox="allow-scripts allow-downloads" '
            f'style="width:100%;height:760px;border:0" srcdoc="{page}"></iframe>'
        )


class Run(_Stored):
    """A finished experiment. Its arrays are read from the server, which must still run."""

    def __init__(self, server: Server, link: str, plan: Json, steps: list[Json], result: Json, process: Process | None) -> None:
        super().__init__(server, link, process)
        self._steps = steps
        # The prompt's tokens and the model's shape, and what `kvlab run --json` prints.
        self.plan = plan
        self.result = result

    @property
    def labels(self) -> list[str]:
        """The lanes' names, in the order of `policies`."""
        return [lane["label"] for lane in self.result["lanes"]]

    @property
    def lanes(self) -> pd.DataFrame:
        """One row for each lane, by label. The shadow's means are `shadow_kl` and so on."""
        rows = [{key: value for key, value in lane.items() if key != "diagnosis"} for lane in self.result["lanes"]]
        table = pd.json_normalize(rows, sep="_").set_index("label")
        return table.astype({"first_divergence": "Int64", "first_affected": "Int64"})

    @property
    def steps(self) -> pd.DataFrame:
        """One row for each step of each lane. With a shadow it has `kl`, `agree` and `lost`.

        A shadow may outlast its lane; `token` is then -1.
        """
        columns = ("token", "text", "logprob", "position", "entries", "evicted", "bytes")
        return pd.DataFrame(
            {"lane": label, "step": step["step"], **{key: lane[key] for key in columns}, **lane.get("shadow", {})}
            for step in self._steps
            for label, lane in zip(self.labels, step["lanes"], strict=True)
            if lane["token"] >= 0 or "shadow" in lane
        )

    def evictions(self, lane: int | str) -> Floats:
        """The step at which each entry left, as [layer, KV head, position]. NaN is an entry that stayed."""
        rows = self.plan["layers"] * self.plan["kv_heads"]
        strips = self._strips("evictions", rows, lane=self._index(lane))
        return strips.reshape(self.plan["layers"], self.plan["kv_heads"], -1)

    def retention(self, lane: int | str, layer: int = -1, head: int = -1) -> Floats:
        """The share of the chosen heads that hold each entry, as [step, position]. -1 chooses all.

        NaN is a position that does not exist yet.
        """
        return self._strips("retention", len(self._steps), lane=self._index(lane), layer=layer, head=head)

    def attention(self) -> Floats:
        """The full cache's mean attention, as [step, position], with 8 significant bits.

        It is stored in at most 512 by 2,048 cells, each with the largest value in it.
        `kvlab run --dump` gives exact values for single heads.
        """
        return self._tile("attention", width=2048, height=512)

    def _index(self, lane: int | str) -> int:
        if isinstance(lane, int):
            return lane
        if lane not in self.labels:
            raise KvlabError("invalid", f"there is no lane {lane!r}; choose from {', '.join(self.labels)}")
        return self.labels.index(lane)

    def _tile(self, view: str, **query: int) -> Floats:
        data = self._server.get(f"runs/{self.link}/views/{view}", **query).content
        width, height = np.frombuffer(data, "<u4", count=2)
        return np.frombuffer(data, "<f4", offset=24).reshape(height, width).copy()

    def _strips(self, view: str, rows: int, **query: int) -> Floats:
        """Read a view at full resolution, in as many tiles as that takes."""
        width = _TILE_CELLS // rows
        strips: list[Floats] = []
        while not strips or strips[-1].shape[1] == width:
            start = width * len(strips)
            strips.append(self._tile(view, width=width, height=rows, to=start + width, **{"from": start}, **query))
        return np.hstack(strips)

    def __repr__(self) -> str:
        return repr(self.lanes[["budget", "final_bytes", "first_divergence", "text"]])


class Study(_Stored):
    """A finished study."""

    def __init__(self, server: Server, link: str, report: Json, process: Process | None) -> None:
        super().__init__(server, link, process)
        # What `kvlab study --json` prints.
        self.report = report

    @property
    def verdict(self) -> Json:
        """What to ship, or that the full cache stays, and why."""
        verdict: Json = self.report["verdict"]
        return verdict

    @property
    def certificate(self) -> Json | None:
        """What `kvlab serve --serve` takes, once it is saved as JSON."""
        return self.report.get("certificate")

    @property
    def arms(self) -> pd.DataFrame:
        """One row for each arm, by label, with `score_mean`, `score_low`, `score_high` and so on."""
        rows = [{key: value for key, value in arm.items() if key != "policy"} for arm in self.report["arms"]]
        return pd.json_normalize(rows, sep="_").set_index("label")

    @property
    def regressions(self) -> pd.DataFrame:
        """The items on which an arm fell furthest below the full cache."""
        return pd.DataFrame(self.report["regressions"])

    def __repr__(self) -> str:
        return repr(self.arms[["score_mean", "score_low", "score_high", "mean_ratio"]])

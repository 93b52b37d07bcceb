"""Run an experiment on a kvlab server, and load its steps into a pandas DataFrame.

    pip install -r examples/requirements.txt
    python examples/steps.py [http://127.0.0.1:7878]

If the server needs a token, put it in KVLAB_TOKEN.
"""

import json
import os
import sys
from collections.abc import Iterator
from typing import Any

import pandas as pd
from websockets.sync.client import connect

Json = dict[str, Any]

SPEC: Json = {
    "prompt": "My locker code is 4711. I went to the pool, swam forty lengths, "
    "ate a sandwich and read the paper. What is my locker code?",
    "max_tokens": 16,
    "budget": 32,
    "shadow": True,
    "policies": ["full", "streaming", "h2o"],
}


def run(server: str, spec: Json) -> Iterator[Json]:
    """Yield the frames of one run, up to and with its done frame."""
    url = server.replace("http", "ws", 1).rstrip("/") + "/api/v1/ws"
    token = os.environ.get("KVLAB_TOKEN")
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    # The plan and the result grow with the prompt, past the default of 1 MiB.
    with connect(url, additional_headers=headers, max_size=None) as socket:
        socket.send(json.dumps({"type": "run", "id": "a", "spec": spec}))
        while True:
            frame: Json = json.loads(socket.recv())
            if frame["type"] == "error":
                raise SystemExit(f"{frame['code']}: {frame['message']}")
            yield frame
            if frame["type"] == "done":
                return


def steps(server: str, spec: Json) -> pd.DataFrame:
    """Return one row for each step of each lane."""
    labels: list[str] = []
    rows: list[Json] = []
    for frame in run(server, spec):
        if frame["type"] == "accepted":
            print(f"{server.rstrip('/')}/e/{frame['experiment']}", file=sys.stderr)
        elif "plan" in frame:
            labels = [lane["label"] for lane in frame["plan"]["lanes"]]
        elif frame["type"] == "step":
            for label, lane in zip(labels, frame["lanes"], strict=True):
                if lane["token"] < 0:  # the lane has ended, and others go on
                    continue
                row = {key: lane[key] for key in ("text", "logprob", "entries", "bytes")}
                rows.append({"lane": label, "step": frame["step"], **row, **lane.get("shadow", {})})
    return pd.DataFrame(rows)


if __name__ == "__main__":
    table = steps(sys.argv[1] if len(sys.argv) > 1 else "http://127.0.0.1:7878", SPEC)
    by_lane = table.groupby("lane", sort=False)
    print(by_lane.agg(bytes=("bytes", "last"), mean_kl=("kl", "mean"), text=("text", "sum")).to_string())

"""Run an experiment, and sum up its steps with pandas.

    pip install ./python
    python examples/steps.py [http://127.0.0.1:7878]

With an address it joins that server, whose token, if it needs one, is in KVLAB_TOKEN.
Without one it starts its own.
"""

import sys

import kvlab

PROMPT = "My locker code is 4711. I went to the pool, swam forty lengths, ate a sandwich and read the paper. What is my locker code?"

with kvlab.connect(sys.argv[1]) if len(sys.argv) > 1 else kvlab.start() as lab:
    run = lab.run(prompt=PROMPT, max_tokens=16, budget=32, shadow=True, policies=["full", "streaming", "h2o"])
    print(run.url, file=sys.stderr)
    by_lane = run.steps.groupby("lane", sort=False)
    print(by_lane.agg(bytes=("bytes", "last"), mean_kl=("kl", "mean"), text=("text", "sum")).to_string())

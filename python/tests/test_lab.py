import html
import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from conftest import TINY

import kvlab
from kvlab import _results

SPEC = {
    "prompt": "The code is 4711. Remember it well, as the rest is filler. What is the code?",
    "max_tokens": 12,
    "ignore_eos": True,
    "budget": 40,
    "shadow": True,
    "policies": ["full", "h2o"],
}


def test_frames_hold_what_the_command_line_gives(tiny, command_line):
    run, want = tiny.run(SPEC, budget=np.int64(40)), command_line(model=str(TINY), **SPEC)
    for lane in want["lanes"]:
        steps = run.steps[run.steps.lane == lane["label"]]
        assert steps.token.tolist() == lane["tokens"]
        assert steps.logprob.tolist() == lane["logprobs"]
        assert steps.kl.mean() == pytest.approx(lane["shadow"]["kl"], abs=1e-6)
        assert run.lanes.loc[lane["label"], ["text", "final_bytes"]].tolist() == [lane["text"], lane["final_bytes"]]


@pytest.mark.parametrize("cells", [1 << 22, 200])
def test_arrays_are_exact_in_any_number_of_tiles(tiny, command_line, monkeypatch, cells):
    monkeypatch.setattr(_results, "_TILE_CELLS", cells)
    run, want = tiny.run(SPEC), command_line(model=str(TINY), **SPEC)
    kept, left = want["lanes"][1]["kept"], run.evictions("h2o")
    assert left.shape == (2, 2, want["prompt_tokens"] + 11)
    for layer, head in np.ndindex(2, 2):
        assert np.flatnonzero(np.isnan(left[layer, head])).tolist() == kept[layer][head]
        assert np.flatnonzero(run.retention("h2o", layer, head)[-1] == 1).tolist() == kept[layer][head]
    assert np.nansum(run.attention(), axis=1) == pytest.approx(np.ones(12), abs=0.01)


def test_a_run_shows_as_its_export_and_opens_again(tiny):
    run = tiny.run(SPEC, prompt='"><script>alert(1)</script> ' + SPEC["prompt"])
    page = re.fullmatch(r'<iframe [^<>]*srcdoc="([^"<>]*)"></iframe>', run._repr_html_())
    assert html.unescape(page[1]).lower().startswith("<!doctype html>")
    assert kvlab.connect(tiny.url, tiny.token).open(run.url + "#step=3").steps.equals(run.steps)


def test_a_study_reads_files_beside_its_own(tiny, tmp_path, capsys):
    items = [{"id": i, "prompt": f"item {i} the gate code is {i * 37} and so on"} for i in range(6)]
    (tmp_path / "items.jsonl").write_text("\n".join(map(json.dumps, items)))
    spec = "tasks: [{file: items.jsonl, raw: true, scorer: agreement_text}]\npolicies: [h2o]\nbudgets: [50%]\nmax_tokens: 4"
    (tmp_path / "study.yaml").write_text(spec, encoding="utf-8-sig", newline="\r\n")
    assert tiny.estimate(tmp_path / "study.yaml")["items"] == 6
    study = tiny.study(tmp_path / "study.yaml", latency_items=0)
    assert study.arms.index.tolist()[:2] == ["full", "h2o 50%"]
    assert study.arms.score_mean["full"] == 1
    assert not study.verdict["ship"]
    assert "study" in capsys.readouterr().err
    assert tiny.open(study.link).report == study.report


def test_errors_name_the_cause(tiny):
    with pytest.raises(kvlab.KvlabError, match='did you mean "budget"') as refusal:
        tiny.run(prompt="Hi", budgte=3)
    assert refusal.value.code == "invalid"
    with pytest.raises(kvlab.KvlabError, match="choose from full, h2o"):
        tiny.run(SPEC).retention("tova")
    with pytest.raises(kvlab.KvlabError, match="needs its token"):
        kvlab.connect(tiny.url, "not the server's token")
    with pytest.raises(kvlab.KvlabError, match="unknown flag"):
        kvlab.start(flags=["--nonsense"])


def test_a_result_outlives_its_server():
    with kvlab.start(TINY, flags=["--device=cpu"]) as lab:
        run = lab.run(SPEC, progress=False)
    assert run._repr_html_() is None
    assert "h2o" in repr(run)
    with pytest.raises(kvlab.KvlabError, match="still running"):
        run.retention("h2o")


@pytest.mark.usefixtures("default")
def test_the_readme_example(tmp_path):
    readme = (Path(__file__).parents[1] / "README.md").read_text(encoding="utf-8")
    example = re.search(r"```python\n(.*?)```", readme, re.DOTALL)[1]
    printed = subprocess.run([sys.executable, "-c", example], cwd=tmp_path, capture_output=True, text=True, check=True).stdout
    assert re.search(r"^full .* The gate code is 4827", printed, re.MULTILINE)

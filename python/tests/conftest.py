import json
import subprocess
from pathlib import Path

import pytest

import kvlab
from kvlab._program import find_program

TINY = Path(__file__).resolve().parents[2] / "testdata" / "reference" / "llama"


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """A server on a tiny checkpoint, whose studies may read the tests' files."""
    with kvlab.start(TINY, folders=[tmp_path_factory.getbasetemp()], flags=["--device=cpu", "--threads=1"]) as lab:
        yield lab


@pytest.fixture(scope="session")
def default():
    """A server on the default model."""
    with kvlab.start(flags=["--device=cpu", "--threads=1", "--serve=small=h2o:budget=32"]) as lab:
        if lab.info["models"][0]["download"]:
            pytest.skip("the default model is not in the cache; make test fetches it")
        yield lab


@pytest.fixture(scope="session")
def command_line():
    """What `kvlab run` gives for a spec."""

    def run(**spec):
        command = [find_program(), "run", "--device=cpu", "--threads=1", "--json", "--kept", "-"]
        return json.loads(subprocess.run(command, input=json.dumps(spec), capture_output=True, text=True, check=True).stdout)

    return run

"""OpenAI's own client, against a server on the default model."""

import json
import re
import time

import httpx
import openai
import pytest

CHAT = [{"role": "user", "content": "The gate code is 4827. The fire drill is on Thursday. What is the gate code?"}]


@pytest.fixture(scope="module")
def client(default):
    return openai.OpenAI(base_url=default.url + "/v1", api_key=default.token, max_retries=0, _strict_response_validation=True)


def test_plain_and_streamed_replies_equal_the_command_line(client, command_line):
    want = command_line(messages=CHAT, max_tokens=10, temperature=0.7, seed=3, policies=["h2o:budget=32"])
    lane = want["lanes"][0]
    request = {"model": "small", "messages": CHAT, "max_tokens": 10, "temperature": 0.7, "seed": 3}

    reply = client.chat.completions.create(**request, logprobs=True, top_logprobs=2)
    assert reply.choices[0].message.content == lane["text"]
    assert [token.logprob for token in reply.choices[0].logprobs.content] == lane["logprobs"]
    assert (reply.usage.prompt_tokens, reply.usage.cache_bytes_held) == (want["prompt_tokens"], lane["final_bytes"])

    chunks = list(client.chat.completions.create(**request, stream=True, stream_options={"include_usage": True}))
    assert "".join(choice.delta.content or "" for chunk in chunks for choice in chunk.choices) == lane["text"]
    assert chunks[-1].usage.completion_tokens == len(lane["tokens"])


def test_completions_stop(client):
    reply = client.completions.create(model="@full", prompt="one, two, three,", max_tokens=12, stop=[" six"])
    assert (reply.choices[0].text, reply.choices[0].finish_reason) == (" four, five,", "stop")


def test_tool_calls(client):
    # This model was not trained to call tools, but it follows examples.
    def call(city):
        return '<tool_call>{"name": "weather", "arguments": {"city": "' + city + '"}}</tool_call>'

    messages = []
    for city in ("Paris", "Rome", "Lima"):
        messages += [{"role": "user", "content": f"Weather in {city}?"}, {"role": "assistant", "content": call(city)}]
    request = {
        "model": "@full",
        "messages": [*messages, {"role": "user", "content": "Weather in Oslo?"}],
        "tools": [{"type": "function", "function": {"name": "weather", "parameters": {"type": "object"}}}],
        "max_tokens": 40,
    }
    reply = client.chat.completions.create(**request)
    (called,) = reply.choices[0].message.tool_calls
    assert (called.function.name, json.loads(called.function.arguments)) == ("weather", {"city": "Oslo"})
    assert reply.choices[0].finish_reason == "tool_calls"
    assert "tools" in reply.kvlab["notes"][0]  # its template does not print them

    deltas = [choice.delta for chunk in client.chat.completions.create(**request, stream=True) for choice in chunk.choices]
    assert [c.function.arguments for delta in deltas for c in delta.tool_calls or []] == [called.function.arguments]
    assert not any(delta.content for delta in deltas)


def test_errors(client):
    with pytest.raises(openai.BadRequestError, match="does not implement") as refusal:
        client.chat.completions.create(model="small", messages=CHAT, frequency_penalty=0.5)
    assert refusal.value.param == "frequency_penalty"
    with pytest.raises(openai.NotFoundError):
        client.models.retrieve("absent")
    with pytest.raises(openai.AuthenticationError):
        client.with_options(api_key="wrong").models.list()
    assert [model.id for model in client.models.list()] == ["small", "HuggingFaceTB/SmolLM2-135M-Instruct"]


def test_a_cancelled_stream_frees_its_lane(client, default):
    def metrics():
        return httpx.get(default.url + "/metrics", headers={"Authorization": f"Bearer {default.token}"}).text

    with client.chat.completions.create(model="small", messages=CHAT, max_tokens=8000, stream=True, extra_body={"ignore_eos": True}) as stream:
        next(stream)
        assert "kvlab_experiments_running 1" in metrics()
    deadline = time.monotonic() + 30
    while not re.search(r'kvlab_runs_total\{kind="completion",outcome="cancelled"\} 1', metrics()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    assert "kvlab_experiments_running 0" in metrics()

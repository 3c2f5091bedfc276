import json
import math
import subprocess
import sys
from pathlib import Path

import pytest
from pydantic import ValidationError

from tests.engine.helpers import build_document, process_options
from training.service.inspector import handle_request
from training.service.messages import (
    CheckRequest,
    CheckResponse,
    EndEvent,
    LimitThreads,
    NoticeEvent,
    ReportEvent,
    StopProcess,
    TrainRequest,
    parse_event,
    parse_inspector_request,
    parse_work_request,
)

SPEC = "{env: {id: CartPole-v1, kwargs: %s}, modules: {default: {learner: ppo}}}"


def test_a_request_arrives_as_it_was_sent():
    request = TrainRequest(
        spec={"steps": 8}, out=Path("out"), checkpoint=Path("a b.zip"), sources={"run:1": "1.zip"}
    )
    assert parse_work_request(request.to_line()) == request


@pytest.mark.parametrize("text", ["two\nlines", "a NUL \0", "undecodable \udcff"])
def test_any_text_passes_in_one_line(text):
    for event in (
        NoticeEvent(kind="k", text=text, detail=text),
        EndEvent(status="failed", error=text, summary={text: text}),
    ):
        assert event.to_line().count(b"\n") == 1
        assert parse_event(event.to_line()) == event


@pytest.mark.skipif(
    sys.platform != "linux", reason="elsewhere the thread count depends on the machine's cores"
)
def test_a_child_limits_its_threads_and_stops_on_control_messages(tmp_path):
    run = build_document("Pendulum-v1", "sac", steps=10**7, runtime={"compile": "off", "device": "cpu"})
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(
        [sys.executable, "-m", "training.service.child"], **pipes, **process_options()
    ) as child:

        def send_message(message):
            child.stdin.write(message.to_line().decode())
            child.stdin.flush()

        send_message(TrainRequest(spec=run, out=tmp_path, cores=2))
        assert any("threads=2" in line for line in child.stderr)
        send_message(LimitThreads(max_threads=1))
        assert any("continues with threads=1" in line for line in child.stderr)
        send_message(StopProcess())
        assert parse_event(child.stdout.readlines()[-1]).status == "stopped"


def test_a_reports_numbers_keep_their_kinds():
    metrics = {"count": 3, "whole": 3.0, "undefined": None, "infinite": math.inf}
    arrived = parse_event(ReportEvent(step=1, seconds=0.5, metrics=metrics).to_line()).metrics
    assert repr(arrived) == repr(metrics)


def test_a_misspelled_field_is_rejected():
    with pytest.raises(ValidationError, match="episods"):
        parse_work_request(b'{"job": "evaluate", "checkpoint": "a.zip", "episodes": 1, "episods": 2}')


def check_spec_text(text):
    response = handle_request(parse_inspector_request(CheckRequest(text=text).to_line()))
    return CheckResponse.model_validate(json.loads(response.to_line()))


@pytest.mark.parametrize("kwargs", ["{1.5: a/b}", "{null: a/b}", "{a: {true: a/b}}", '{"\\ud800": a/b}'])
def test_an_odd_key_is_a_problem_like_any_other(kwargs):
    assert check_spec_text(SPEC % kwargs).problems


def test_a_valid_spec_that_cannot_be_built_is_in_the_response():
    response = check_spec_text(SPEC % "{poles: 2}")
    assert (response.problems[0].key, response.spec["env"]["kwargs"]) == ("env.kwargs.poles", {"poles": 2})

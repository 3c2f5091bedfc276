from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from training.service.messages import CheckRequest, CheckResponse
from webapp.inspector import Inspector

ECHO = """
import json, os, sys, time
print("ready", flush=True)
for line in sys.stdin:
    spec = json.loads(line)["spec"]
    if "crash" in spec:
        os._exit(1)
    time.sleep(spec.get("sleep", 0))
    print(json.dumps({"spec": {"pid": os.getpid(), **spec}}), flush=True)
"""


@pytest.fixture
def inspector():
    client = Inspector("-c", ECHO, timeout=30)
    yield client
    client.stop()


def send_check(inspector, **spec):
    return inspector.send_request(CheckRequest(spec=spec), CheckResponse)


def test_each_thread_gets_its_response_from_one_process(inspector):
    with ThreadPoolExecutor(8) as pool:
        responses = list(pool.map(lambda number: send_check(inspector, number=number).spec, range(200)))
    assert [response["number"] for response in responses] == list(range(200))
    assert len({response["pid"] for response in responses}) == 1


@pytest.mark.parametrize(
    ("failure", "timeout", "expected"),
    [
        ({"crash": True}, 30, "The check exited with status 1. The environment or a plugin"),
        ({"sleep": 600}, 0.2, "The check did not respond within 0.2 s. Either the machine is too busy"),
    ],
)
def test_crash_or_timeout_is_reported_and_the_next_request_succeeds(inspector, failure, timeout, expected):
    first_pid = send_check(inspector).spec["pid"]
    inspector.timeout = timeout
    assert expected in send_check(inspector, **failure).problems[0].message
    inspector.timeout = 30
    assert send_check(inspector).problems == []
    assert not psutil.pid_exists(first_pid)


def test_startup_time_does_not_count_against_the_request_timeout(inspector):
    inspector.arguments, inspector.timeout = ("-c", f"import time; time.sleep(1.5){ECHO}"), 1
    assert send_check(inspector, number=1).spec["number"] == 1


@pytest.mark.parametrize(
    ("code", "startup_timeout", "expected"),
    [
        (
            "input()",
            0.2,
            "did not respond within 0.2 s. The machine is too busy to start it. Try again later.",
        ),
        ("exit(3)", 30, "exited with status 3. It had not finished starting: see the server's log."),
    ],
)
def test_a_startup_failure_is_not_attributed_to_the_environment(inspector, code, startup_timeout, expected):
    inspector.arguments, inspector.startup_timeout = ("-c", code), startup_timeout
    assert send_check(inspector).problems[0].message == f"The process that checks specs {expected}"


def test_a_process_that_died_while_idle_is_replaced_without_an_error(inspector):
    process = inspector.start()
    process.kill()
    process.wait()
    assert send_check(inspector).spec["pid"] != process.pid

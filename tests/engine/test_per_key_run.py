from tests.engine.helpers import SMALL, train_run


def test_a_run_with_a_per_key_encoder_trains(tmp_path):
    network = {"encoder": {"type": "per_key", "keys": {"speed": SMALL}}}
    summary = train_run(
        tmp_path, "Bit", kwargs={"observations": "mixed"}, module={"network": network}, steps=8, rollout=8
    )
    assert summary["status"] == "finished"

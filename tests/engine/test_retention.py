from training.checkpoints.retention import select_retained


def test_newest_are_retained_and_only_the_last_keeps_its_replay_buffer():
    assert select_retained([10, 20, 30, 40], keep=2) == ([30, 40], 40)


def test_best_is_retained_regardless_of_age():
    assert select_retained([10, 20, 30, 40], keep=2, best=10).checkpoints == [10, 30, 40]


def test_a_recent_best_counts_among_the_newest():
    assert select_retained([10, 20, 30, 40], keep=2, best=30).checkpoints == [30, 40]


def test_superseded_bests_are_retained_and_do_not_count_toward_keep():
    assert select_retained([10, 20, 30, 40, 50], keep=2, superseded=[10, 40]).checkpoints == [10, 30, 40, 50]


def test_recovery_checkpoint_does_not_count_toward_keep():
    assert select_retained([10, 20, 30, 35], keep=2, recovery=35) == ([20, 30, 35], 35)

from hypothesis import given
from hypothesis import strategies as st

from scheduler.fair_queue import FairQueue


@given(st.lists(st.tuples(st.sampled_from("abc"), st.integers(0, 3))), st.sets(st.integers(0, 20)))
def test_accounts_take_turns_and_the_largest_saving_goes_first(jobs, discarded):
    queue = FairQueue()
    for number, (account, saving) in enumerate(jobs):
        queue.push(number, account, saving)
    for number in discarded:
        queue.discard(number)

    waiting = sorted(set(range(len(jobs))) - discarded, key=lambda n: (-jobs[n][1], n))
    while waiting:
        best_of_each = {jobs[number][0]: number for number in reversed(waiting)}.values()
        this_round = [number for number in waiting if number in best_of_each]
        assert {queue.pop() for _ in this_round} == set(this_round)
        waiting = [number for number in waiting if number not in this_round]
    assert len(queue) == 0 and not queue.backlog()

"""A right guess looks like a wrong one. Each test runs two worlds that differ in the secret."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.scheduler.world import BLOCK, GUARD, World, clear_blocks

TEMPLATE = "the code of this user is "
PROBERS = "pqrs"


def what_probers_see(victims_prompt, moves, min_tenants, **settings):
    world, seen = World(min_tenants=min_tenants, **settings), []
    for move in moves:
        if move == "victim":
            world.send("victim", victims_prompt)
            world.send("second victim", victims_prompt)
        elif move == "pause":
            world.run(1)
        else:
            seen.append(world.send(*move))
    world.run(1)
    assert world.send("victim", victims_prompt) == (len(victims_prompt) - 1) // BLOCK
    return seen


@pytest.mark.parametrize("alignment", range(BLOCK))
@pytest.mark.parametrize(
    ("secret", "other"),
    [("41111111", "52222222"), ("ABCDEFGHIJ!", "ZYXWVUTSRQ!")],
    ids=["tier1", "tier2"],
)
@given(data=st.data(), min_tenants=st.integers(1, 3))
@settings(max_examples=40)
def test_probers_are_served_alike(alignment, secret, other, data, min_tenants):
    head = "." * alignment + TEMPLATE
    guesses = st.builds(
        lambda length, tail: head + secret[:length] + tail,
        st.sampled_from([4, 8, len(secret) - 1, len(secret)]),
        st.sampled_from(["", " and so on", " is all that I have to say"]),
    )
    move = st.sampled_from(["victim", "pause", "pause"]) | st.tuples(
        st.sampled_from(PROBERS), guesses
    )
    moves = ["victim", *data.draw(st.lists(move, min_size=6, max_size=25))]
    right, wrong = (
        what_probers_see(f"{head}{one} and so on", moves, min_tenants) for one in (secret, other)
    )
    assert right == wrong


@pytest.mark.parametrize("alignment", range(BLOCK))
@pytest.mark.parametrize("secrets", [("4111", "ABC!"), ("a4111", "aaaaaaaaaABC!")])
def test_where_in_its_sentence_a_span_starts_does_not_show(alignment, secrets):
    """The span takes in the label for one secret, or leaves out the first letters of it."""
    opening = "." * alignment + "good morning! "
    head = f"{opening}here is my PASSCODE"
    moves = ["victim", "pause", ("p", f"{head}aaaaaaaaaaaaa and so on")]

    def seen(**settings):
        return [what_probers_see(f"{head}{s} and so on", moves, 2, **settings) for s in secrets]

    assert seen(guard_sentence_chars=320) == [[(len(opening) - 1 - GUARD) // BLOCK]] * 2
    one, other = seen(guard_sentence_chars=0)
    assert one != other


def test_a_guess_at_text_that_no_tier_detects_can_be_confirmed():
    """The control: these probes do tell worlds apart. The threat model states this limit."""
    moves = ["victim", "pause", ("p", TEMPLATE + "marmalade and so on")]
    right, wrong = (
        what_probers_see(f"{TEMPLATE}{w} and so on", moves, 2) for w in ("marmalade", "tangerine")
    )
    assert right > wrong


@pytest.mark.parametrize("victim_was_right", [True, False])
def test_a_victim_does_not_complete_the_quorum_for_a_guess(victim_was_right):
    world = World()
    guess = TEMPLATE + "ABCDEFGHIJ and so on"
    world.send("p", guess)
    world.send("victim", TEMPLATE + ("ABCDEFGHIJ!" if victim_was_right else "ZYXWVUTSRQ!"))
    world.run()
    assert world.send("q", guess) == (len(TEMPLATE) - GUARD) // BLOCK
    world.run()
    assert world.send("s", guess) == clear_blocks(guess)


HALF_A_SECRET = TEMPLATE + "ABCDEFGHIJKL and so on, and on."
SECRETS = ["ABCDEFGHIJKL!", "ZYXWVUTSRQPO!"]


def after_the_victim(secret, before=lambda world: None, **settings):
    """The prober's voters have had a guess promoted, and the victim's prompt begins with it."""
    world = World(**settings)
    world.share(HALF_A_SECRET, PROBERS)
    assert world.offered(HALF_A_SECRET) == len(HALF_A_SECRET) // BLOCK
    before(world)
    world.share(f"{TEMPLATE}{secret} and so on", ["victim"])
    return world


def test_seeds_do_not_show_where_a_victim_leaves_a_promoted_guess():
    def pins(world):
        world.run(60)
        return [one.planned_tokens for one in world.engines[0].hook.hello().pins.values()]

    right, wrong = (pins(after_the_victim(secret)) for secret in SECRETS)
    assert right == wrong != []


def test_the_safeguards_demotion_does_not_show_it_either():
    def left_after_hammering(world):
        for _ in range(3):
            for text in [HALF_A_SECRET] * 30 + [HALF_A_SECRET.swapcase()]:
                world.send("hammerer", text)
            world.run()
            world.run(10)
        return world.offered(HALF_A_SECRET)

    worlds = [after_the_victim(secret, safeguard={"broad_tenants": 9}) for secret in SECRETS]
    right, wrong = map(left_after_hammering, worlds)
    assert right == wrong < len(HALF_A_SECRET) // BLOCK


def test_after_a_restart_a_victim_does_not_restore_the_guess():
    def restart(world):
        world.engines[0] = world.new_engine()
        world.restart_detector()
        world.run()

    worlds = [after_the_victim(secret, restart) for secret in SECRETS]
    right, wrong = (world.offered(HALF_A_SECRET) for world in worlds)
    assert right == wrong == (len(TEMPLATE) - GUARD) // BLOCK

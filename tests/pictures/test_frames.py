import pytest

from csteer import Point, UserError
from csteer.pictures.video import choose_frames


def on(frames, label="1"):
    return [Point(5, 5, label=label, frame=frame) for frame in frames]


def test_frames_are_evenly_spaced_from_first_to_last():
    assert choose_frames(101, 5, [], []) == [0, 25, 50, 75, 100]
    assert choose_frames(3, 16, [], []) == [0, 1, 2]
    assert all(len(choose_frames(count, 16, [], on(range(0, count, 3)))) == 16 for count in range(16, 80))


def test_a_cited_frame_takes_the_place_of_its_neighbour():
    assert choose_frames(101, 5, [30], []) == [0, 30, 50, 75, 100]


def test_cited_frames_and_labels_outrank_the_budget():
    assert choose_frames(100, 2, [3, 4, 5], on([70])) == [3, 4, 5, 70]


def test_frames_with_regions_are_preferred():
    assert choose_frames(101, 5, [], on([20, 55]) + on([56], "2")) == [0, 20, 56, 75, 100]


@pytest.mark.parametrize("frame", [-1, 10])
def test_a_cited_frame_outside_the_clip_is_an_error(frame):
    with pytest.raises(UserError, match=f"<{frame + 1}>.*<1> to <10>"):
        choose_frames(10, 16, [frame], [])

import struct

import pytest
from PIL import Image

from csteer import UserError
from csteer.pictures.video import open_clip
from tests.clips import SHADE, number_of, write_clip


@pytest.mark.parametrize(
    "name, settings",
    [
        ("a.mp4", {}),
        ("a.mp4", {"options": {"g": "10", "bf": "3", "x264-params": "open-gop=1:scenecut=0:b-adapt=0"}}),
        ("a.mkv", {}),
        ("a.ts", {}),
        ("a.avi", {}),
        ("a.h264", {}),
        ("a.mov", {"codec": "mpeg4", "options": {"g": "10", "bf": "2", "qmin": "1", "qmax": "1"}}),
    ],
)
def test_any_frames_of_a_file_are_the_right_ones(tmp_path, name, settings):
    clip = open_clip(write_clip(tmp_path / name, **settings))
    assert len(clip.times) == 60
    assert (clip.times[0], clip.times[30]) == pytest.approx((0, 1), abs=0.002)
    for wanted in ([0, 9, 10, 11, 38, 59], [29], [59], list(range(60))):
        assert [number_of(frame) for frame in clip.read(wanted)] == wanted


def test_a_varying_frame_rate_keeps_its_true_times(tmp_path):
    clip = open_clip(write_clip(tmp_path / "a.mkv", stamps=[0, 30, 240, 300]))
    assert clip.times == pytest.approx([0, 1, 8, 10])


def test_a_phone_clip_is_turned_upright(tmp_path):
    def matrix(a, b, c, d):
        return struct.pack(">9i", a << 16, b << 16, 0, c << 16, d << 16, 0, 0, 0, 1 << 30)

    content = write_clip(tmp_path / "a.mp4", 3).read_bytes()
    head, found, tail = content.rpartition(matrix(1, 0, 0, 1))  # the track's
    assert found
    (tmp_path / "turned.mp4").write_bytes(head + matrix(0, 1, -1, 0) + tail)
    clip = open_clip(tmp_path / "turned.mp4")
    assert clip.size == next(clip.read([2])).size == (32, 64)


def test_a_folder_is_read_in_natural_order_at_one_frame_a_second(tmp_path):
    for number in (10, 2, 1):
        Image.new("L", (8, 8), SHADE * number).save(tmp_path / f"frame {number}.PNG")
    for stray in ("._frame 1.PNG", "Thumbs.db"):
        (tmp_path / stray).write_text("not a frame")
    clip = open_clip(tmp_path)
    assert [number_of(frame) for frame in clip.read([0, 1, 2])] == [1, 2, 10]
    assert (clip.times, open_clip(tmp_path, 4).times) == ([0, 1, 2], [0, 0.25, 0.5])


def test_what_is_no_video_is_refused(tmp_path):
    (tmp_path / "a.mp4").write_text("text")
    for path, cause in ((tmp_path / "a.mp4", "as a video"), (tmp_path, "no frames"), (tmp_path / "b", "the path")):
        with pytest.raises(UserError, match=cause):
            open_clip(path)

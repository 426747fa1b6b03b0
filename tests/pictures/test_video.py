import av
import numpy as np
import pytest
from PIL import Image

from csteer import UserError
from csteer.pictures.video import is_video, open_clip
from tests.clips import SHADE, number_of, write_clip, write_frame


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


@pytest.mark.parametrize("a, b, c, d", [(0, 1, -1, 0), (-1, 0, 0, -1), (-1, 0, 0, 1), (1, 0, 0, -1), (0, 1, 1, 0)])
def test_a_clip_is_turned_and_mirrored_as_its_display_matrix_says(tmp_path, a, b, c, d):
    stored = Image.new("RGB", (64, 32))
    stored.paste("white", (32, 16, 64, 32))  # at (1, 1) from the centre
    matrix = [a << 16, b << 16, 0, c << 16, d << 16, 0, 0, 0, 1 << 30]
    frame = av.VideoFrame.from_image(stored).reformat(format="yuv420p")
    clip = open_clip(write_frame(tmp_path / "a.mp4", frame, matrix=matrix))
    (shown,) = clip.read([0])
    assert shown.size == clip.size == ((64, 32) if a else (32, 64))
    assert shown.getpixel((shown.width // 2 + 8 * (a + c), shown.height // 2 + 8 * (b + d)))[0] > 200


def test_hdr_colours_keep_their_names(tmp_path):
    frame = av.VideoFrame(64, 32, "yuv444p10le")
    for plane, value in zip(frame.planes, (372, 451, 600), strict=True):  # 220, 30, 30 in PQ and BT.2020
        plane.update(np.full(plane.buffer_size // 2, value, np.uint16).tobytes())
    clip = open_clip(write_frame(tmp_path / "a.mp4", frame, color_trc=16, color_primaries=9, colorspace=9))
    red, green, blue = next(clip.read([0])).getpixel((5, 5))
    assert red > 190 and green < 60 and blue < 60


def test_joined_recordings_play_one_after_the_other(tmp_path):
    parts = [write_clip(tmp_path / f"{first}.ts", 20, first=first).read_bytes() for first in (0, 20)]
    (tmp_path / "joined.ts").write_bytes(b"".join(parts))
    clip = open_clip(tmp_path / "joined.ts")
    assert [number_of(frame) for frame in clip.read(range(40))] == list(range(40))
    assert clip.times[30] == pytest.approx(1)


def test_content_tells_a_video_from_a_picture_and_a_frame_from_a_stray_file(tmp_path):
    write_clip(tmp_path / "a.mp4", 3).rename(tmp_path / "clip")
    for name in ("1", "2.jfif", "3.mp4"):
        Image.new("L", (8, 8)).save(tmp_path / name, "JPEG")
    assert [is_video(tmp_path / name) for name in ("clip", ".", "1", "3.mp4", "gone")] == [True] * 2 + [False] * 3
    assert len(open_clip(tmp_path).times) == 3


def test_a_folder_of_unrelated_photos_is_named_as_such(tmp_path):
    Image.new("L", (8, 6)).save(tmp_path / "cat.png")
    Image.new("L", (6, 8)).save(tmp_path / "dog.png")
    with pytest.raises(UserError, match=r"separate photos: dog\.png .* name one photo"):
        open_clip(tmp_path).read([0, 1])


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
    (tmp_path / "a.txt").write_text("FFmpeg could play this. " * 400)
    with pytest.raises(UserError, match="video"):
        open_clip(tmp_path / "a.txt")
    for path, cause in ((tmp_path / "a.mp4", "as a video"), (tmp_path, "no frames"), (tmp_path / "b", "the path")):
        with pytest.raises(UserError, match=cause):
            open_clip(path)

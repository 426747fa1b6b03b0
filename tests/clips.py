"""Small video files whose frames show their own number as a shade of grey."""

from fractions import Fraction

import av
from PIL import Image

SHADE = 4


def write_clip(path, count=60, *, codec="libx264", stamps=None, options=None, first=0):
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, rate=30, options=options or {"g": "10", "bf": "2"})
        stream.width, stream.height = 64, 32
        for number, stamp in enumerate(stamps or range(count)):
            frame = av.VideoFrame.from_image(Image.new("RGB", (64, 32), (SHADE * (first + number),) * 3))
            frame.pts, frame.time_base = stamp, Fraction(1, 30)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def write_frame(path, frame, **stream_settings):
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", rate=30, options={"crf": "1"})
        stream.width, stream.height, stream.pix_fmt = frame.width, frame.height, frame.format.name
        stream.set_display_matrix(stream_settings.pop("matrix", None))
        for name, value in stream_settings.items():
            setattr(stream.codec_context, name, value)
        container.mux([*stream.encode(frame), *stream.encode()])
    return path


def number_of(picture):
    return round(picture.getpixel((0, 0))[1] / SHADE)

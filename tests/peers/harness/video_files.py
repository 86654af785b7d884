"""Writes small videos with PyAV, and reads them with PyAV and with runtime::video."""

import os
import subprocess
from fractions import Fraction

import av
import numpy as np
from conftest import BUILD

RATE = 30
FRAMES = 48
GOP = 12
X264 = "scenecut=0:b-adapt=0:bframes=3"
X265 = "scenecut=0:b-adapt=0:bframes=3:log-level=none:pools=none:frame-threads=1"
ENCODER_OPTIONS = {
    "libx264": {"x264-params": X264},
    "libx265": {"x265-params": X265, "preset": "ultrafast"},
    "libsvtav1": {"preset": "10", "svtav1-params": "lp=1"},
    "mpeg4": {"bf": "2", "sc_threshold": "1000000000"},
}
os.environ["SVT_LOG"] = "0"


def moving_pattern(width, height, count):
    """Every frame differs from the others, and none is symmetric."""
    blocks = np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8)
    pattern = blocks.repeat(4, 0).repeat(4, 1)
    return [np.roll(pattern, (-i, -2 * i), (0, 1))[:height, :width] for i in range(count)]


def write_video(
    path,
    encoder="libx264",
    *,
    size=(64, 64),
    times=range(FRAMES),
    options=None,
    muxer=None,
    prepare=None,
    **settings,
):
    """`times` are in frames, `settings` go to the codec, and `prepare` gets the video stream."""
    with av.open(path, "w", options=muxer) as file:
        options = ENCODER_OPTIONS.get(encoder, {}) | (options or {})
        stream = file.add_stream(encoder, RATE, options=options)
        defaults = {"width": size[0], "height": size[1], "gop_size": GOP, "thread_count": 1}
        for name, value in (defaults | settings).items():
            setattr(stream.codec_context, name, value)
        if prepare:
            prepare(stream)
        for time, pixels in zip(times, moving_pattern(*size, len(times)), strict=True):
            frame = av.VideoFrame.from_ndarray(pixels)
            frame.pts, frame.time_base = time, Fraction(1, RATE)
            file.mux(stream.encode(frame))
        file.mux(stream.encode())
    return path


def packets_of(path):
    with av.open(path) as file:
        return [packet for packet in file.demux(video=0) if packet.size]


def remux(source, path, edit=lambda packets: packets, muxer=None):
    with av.open(source) as original, av.open(path, "w", options=muxer) as file:
        stream = file.add_stream_from_template(original.streams.video[0])
        for packet in edit([packet for packet in original.demux(video=0) if packet.size]):
            packet.stream = stream
            file.mux(packet)
    return path


def pyav_frames(path, **size):
    with av.open(path) as file:
        return np.stack([f.to_ndarray(format="rgb24", **size) for f in file.decode(video=0)])


def attempt(
    path,
    *calls,
    offset=0,
    size=-1,
    max_pixels=1 << 25,
    max_frames=10_000,
    max_seconds=3600,
    threads=1,
    environment=None,
):
    """Runs read_video.cpp. Each of `calls` lists frames to decode. With none, it only probes."""
    arguments = [path, offset, size, max_pixels, max_frames, max_seconds, threads]
    arguments += [" ".join(map(str, frames)) for frames in calls]
    return subprocess.run(
        [BUILD / "tests/read_video", *map(str, arguments)],
        env=os.environ | (environment or {}),
        capture_output=True,
        timeout=60,
        check=False,
    )


def read(path, *calls, **settings):
    """Returns the frame count, the frame rate and the frames."""
    result = attempt(path, *calls, **settings)
    assert (result.returncode, result.stderr) == (0, b""), result.stderr
    header, _, pixels = result.stdout.partition(b"\n")
    width, height, count, rate = header.split()
    shape = sum(map(len, calls)), int(height), int(width), 3
    return int(count), float(rate), np.frombuffer(pixels, np.uint8).reshape(shape)


def refusal(path, *calls, status=2, **settings):
    result = attempt(path, *calls, **settings)
    assert result.returncode == status, result.stderr
    return result.stderr.decode()

"""runtime::video gives exactly PyAV's frames, with their count and their average rate."""

import struct
import tarfile
from pathlib import Path

import av
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from video_files import (
    FRAMES,
    RATE,
    X264,
    X265,
    attempt,
    moving_pattern,
    packets_of,
    pyav_frames,
    read,
    remux,
    write_video,
)

WHEEL_LIBRARIES = {"RUNTIME_FFMPEG_DIR": str(Path(av.__file__).parents[1] / "av.libs")}
OPEN_GOP = {"x264-params": X264 + ":open-gop=1"}
UNEVEN_TIMES = [i * i // 8 + i for i in range(FRAMES)]
CLIPS = {
    "h264.mp4": {},
    "h264.mkv": {},
    "h264.mov": {"muxer": {"movflags": "faststart"}},
    "baseline.mp4": {"options": {"x264-params": "bframes=0:cabac=0"}},
    "open-gop.mp4": {"options": OPEN_GOP},
    "intra-refresh.mp4": {"options": {"x264-params": "bframes=0:intra-refresh=1"}},
    "interlaced.mp4": {"options": {"x264-params": X264 + ":interlaced=1"}},
    "hevc.mp4": {"encoder": "libx265"},
    "hevc-layers.mkv": {
        "encoder": "libx265",
        "options": {"x265-params": X265 + ":temporal-layers=3"},
    },
    "vp8.webm": {"encoder": "libvpx"},
    "vp9.webm": {"encoder": "libvpx-vp9"},
    "av1.mp4": {"encoder": "libsvtav1"},
    "mpeg4.mp4": {"encoder": "mpeg4"},
    "mjpeg.mov": {"encoder": "mjpeg", "pix_fmt": "yuvj420p"},
    "prores.mov": {"encoder": "prores", "pix_fmt": "yuv422p10le"},
    "ffv1.mkv": {"encoder": "ffv1", "pix_fmt": "bgr0"},
    "variable-rate.mp4": {"times": UNEVEN_TIMES},
    "variable-rate.mkv": {"times": UNEVEN_TIMES},
    "edit-list.mp4": {"times": range(-17, FRAMES)},
    "late-start.mp4": {"times": range(100, 100 + FRAMES)},
    "fragmented.mp4": {"muxer": {"movflags": "frag_keyframe+empty_moov"}},
    "dash.mp4": {"muxer": {"movflags": "frag_keyframe+dash+global_sidx"}},
    "no-duration.webm": {"encoder": "libvpx", "muxer": {"live": "1"}},
    "odd-size.webm": {"encoder": "libvpx-vp9", "size": (37, 23)},
    "cropped.mp4": {"size": (50, 34)},
    "444.mp4": {"pix_fmt": "yuv444p", "size": (33, 17)},
    "10-bit.mp4": {"pix_fmt": "yuv420p10le"},
    "grey.mp4": {"encoder": "libx265", "pix_fmt": "gray"},
    "bt709.mp4": {"colorspace": 1, "color_primaries": 1, "color_trc": 1},
    "full-range.webm": {"encoder": "libvpx-vp9", "colorspace": 1, "color_range": 2},
    "full-range.mp4": {"color_range": 2},
    "hdr.mp4": {"pix_fmt": "yuv420p10le", "colorspace": 9, "color_primaries": 9, "color_trc": 16},
    "one-frame.mp4": {"times": [0]},
    "one-frame.webm": {"encoder": "libvpx-vp9", "times": [0]},
}


def check_frames(path, expected, **settings):
    """Every frame is wanted once with all others, and once far from the next. Returns the rate."""
    count = len(expected)
    calls = [range(count), [0, 0, count - 1, count - 1]]
    calls += [range(first, count, 25) for first in range(25)]
    found, rate, pixels = read(path, *calls, **settings)
    assert found == count
    assert_array_equal(pixels, expected[[frame for frames in calls for frame in frames]])
    return rate


def average_rate(path):
    shown = [packet for packet in packets_of(path) if not packet.is_discard]
    ticks = max(p.pts + p.duration for p in shown) - min(p.pts for p in shown)
    return float(len(shown) / (ticks * shown[0].time_base))


@pytest.mark.parametrize("name", CLIPS)
def test_a_clip_matches_pyav(tmp_path, name):
    path = write_video(tmp_path / name, **CLIPS[name])
    expected = pyav_frames(path)
    check_frames(path, expected, environment=WHEEL_LIBRARIES)
    rate = pytest.approx(average_rate(path), rel=1e-12) if "variable" in name else RATE
    assert check_frames(path, expected) == rate


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
def test_a_constant_rate_is_exact(tmp_path, name):
    assert read(write_video(tmp_path / name, times=range(70)))[:2] == (70, RATE)


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("turns", range(4))
def test_rotation_and_flip_tags_are_applied(tmp_path, name, turns, mirrored):
    def tag(stream):
        stream.set_display_rotation(90 * turns, hflip=mirrored)

    path = write_video(tmp_path / name, size=(48, 32), times=[0], prepare=tag)
    expected = np.rot90(pyav_frames(path), turns, (1, 2))
    assert_array_equal(read(path, [0])[2], expected[:, :, ::-1] if mirrored else expected)


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
def test_audio_and_cover_art_are_passed_over(tmp_path, name):
    def add_tracks(video):
        file = video.container
        audio = file.add_stream("aac", 8000, layout="mono")
        cover = file.add_stream("mjpeg")
        cover.disposition = av.stream.Disposition.default
        codec = cover.codec_context
        codec.width, codec.height, codec.pix_fmt = 128, 128, "yuvj420p"
        (art,) = cover.encode(av.VideoFrame.from_ndarray(moving_pattern(128, 128, 1)[0]))
        if name == "a.mkv":
            file.add_attachment("cover.jpg", "image/jpeg", bytes(art))
        file.mux(art)
        sound = av.AudioFrame.from_ndarray(np.zeros((1, 16000), np.float32), "fltp", "mono")
        sound.sample_rate, sound.pts = 8000, 0
        file.mux(audio.encode(sound) + audio.encode())

    path = write_video(tmp_path / name, prepare=add_tracks)
    check_frames(path, pyav_frames(write_video(tmp_path / "plain.mp4")))


def test_a_change_of_size_is_scaled_away(tmp_path):
    """The new parameter sets come only once, in a GOP that most of the reads skip."""
    second = packets_of(write_video(tmp_path / "second.mp4", size=(96, 80)))
    header = second[0].stream.codec_context.extradata
    (length,) = struct.unpack_from(">H", header, 6)
    sps, rest = header[8 : 8 + length], header[9 + length :]
    pps = rest[2 : 2 + struct.unpack_from(">H", rest)[0]]
    sets = b"".join(struct.pack(">I", len(unit)) + unit for unit in (sps, pps))

    def append_second(packets):
        shift = sum(packet.duration for packet in packets)
        for old in second:
            new = av.Packet(sets * (old is second[0]) + bytes(old))
            new.pts, new.dts, new.duration = old.pts + shift, old.dts + shift, old.duration
            new.time_base, new.is_keyframe = old.time_base, old.is_keyframe
            packets.append(new)
        return packets

    path = remux(write_video(tmp_path / "first.mp4"), tmp_path / "a.mp4", append_second)
    expected = pyav_frames(path, width=64, height=64)
    check_frames(path, expected)
    assert len(expected) == 2 * FRAMES


def stamp_in_decoding_order(packets):
    for number, packet in enumerate(packets):
        packet.pts = packet.dts = number * packet.duration
    return packets


def flag_all_as_keyframes(packets):
    for number, packet in enumerate(packets):
        packet.is_keyframe = number != 1  # With no exception, an MP4 would store no flags at all.
    return packets


@pytest.mark.parametrize("encoder", ["libx264", "libx265", "mpeg4"])
@pytest.mark.parametrize("edit", [stamp_in_decoding_order, flag_all_as_keyframes])
def test_a_container_that_misleads_gives_the_right_frames(tmp_path, encoder, edit):
    source = write_video(tmp_path / "source.mp4", encoder)
    check_frames(remux(source, tmp_path / "a.mp4", edit), pyav_frames(source))


@pytest.mark.parametrize("encoder", ["libx264", "libx265"])
@pytest.mark.parametrize("shift_ms", [0, 333])
def test_a_clip_cut_inside_an_open_gop_starts_at_its_keyframe(tmp_path, encoder, shift_ms):
    """With the shift, the keyframe is at time 0 and the frames before it have negative times."""

    def cut(packets):
        for number, packet in enumerate(packets):
            packet.pts, packet.dts = packet.pts - shift_ms, number - 1000
        return packets[5:]

    options = OPEN_GOP if encoder == "libx264" else {}
    source = write_video(tmp_path / "source.mkv", encoder, options=options, gop_size=10)
    path = remux(source, tmp_path / "a.mkv", cut, {"avoid_negative_ts": "disabled"})
    check_frames(path, pyav_frames(source)[10:])


def test_hidden_vp8_frames_are_not_counted(tmp_path):
    source, path = write_video(tmp_path / "source.webm", "libvpx"), tmp_path / "a.webm"

    def hide_one(packets):
        old = packets[5]
        packets[5] = new = av.Packet(bytes([bytes(old)[0] & ~0x10]) + bytes(old)[1:])
        new.pts, new.dts, new.time_base = old.pts, old.dts, old.time_base
        return packets

    expected = pyav_frames(remux(source, path, hide_one))
    assert len(expected) == FRAMES - 1
    check_frames(path, expected)


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
def test_many_threads_read_a_member_of_a_tar(tmp_path, name):
    path = write_video(tmp_path / name)
    with tarfile.open(tmp_path / "shard.tar", "w") as shard:
        for member in "abc":
            shard.add(path, member)
    with tarfile.open(tmp_path / "shard.tar") as shard:
        member = shard.getmember("b")
    where = {"offset": member.offset_data, "size": member.size}
    check_frames(tmp_path / "shard.tar", pyav_frames(path), threads=8, **where)


def test_ffmpeg_loads_on_first_use_from_the_named_folder(tmp_path):
    def loaded(path, **environment):
        return attempt(path, environment={"LD_DEBUG": "files"} | environment).stderr

    assert b"libav" not in loaded(tmp_path / "missing.mp4")
    path = write_video(tmp_path / "a.mp4", times=[0])
    assert b"libavformat.so" in loaded(path)
    assert b"av.libs/libavformat-" in loaded(path, **WHEEL_LIBRARIES)

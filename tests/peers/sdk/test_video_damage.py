"""runtime::video refuses damaged, oversized and misleading files, and tells them from failures."""

import ctypes
import os
import socket
import struct

import av
import pytest
from numpy.testing import assert_array_equal
from video_files import FRAMES, GOP, X264, packets_of, pyav_frames, read, refusal, write_video

DAMAGED = "the clip is a damaged video"
UNKNOWN_PPS = b"\x98\x40"  # the start of an H.264 slice header


def overwrite(path, position, data):
    with path.open("r+b") as file:
        file.seek(position)
        file.write(data)


def spoil(path, packet):
    """Overwrites a packet, and leaves the container whole."""
    overwrite(path, path.read_bytes().index(bytes(packet)), b"\xff" * packet.size)


@pytest.mark.parametrize(
    "name, muxer",
    [
        ("a.mp4", {}),
        ("a.mp4", {"movflags": "faststart"}),
        ("a.mp4", {"movflags": "frag_keyframe+empty_moov"}),
        ("a.mkv", {}),
        ("a.mkv", {"live": "1"}),
    ],
)
def test_probing_refuses_a_truncated_file(tmp_path, name, muxer):
    path = write_video(tmp_path / name, muxer=muxer)
    packet = packets_of(path)[30]
    for size in (0, 30, packet.pos + packet.size // 2):
        assert refusal(path, size=size).startswith(DAMAGED)


def test_probing_refuses_a_matroska_file_that_ffmpeg_would_read_in_part(tmp_path):
    path = write_video(tmp_path / "a.mkv")
    whole, block = path.read_bytes(), packets_of(path)[14].pos
    for position, data in [(block - 3, bytes(8)), (block, b"\x87")]:
        path.write_bytes(whole)
        overwrite(path, position, data)
        assert 0 < len(packets_of(path)) < FRAMES
        assert refusal(path).startswith(DAMAGED)


@pytest.mark.parametrize(
    "name, encoder, options",
    [
        ("a.mp4", "libx264", {}),
        ("a.mp4", "libx264", {"x264-params": X264 + ":open-gop=1"}),
        ("a.mkv", "libx265", {}),
        ("a.webm", "libvpx", {}),
        ("a.webm", "libvpx-vp9", {}),
        ("a.mp4", "libsvtav1", {}),
        ("a.mp4", "mpeg4", {}),
    ],
)
def test_damage_matters_only_to_the_frames_that_depend_on_it(tmp_path, name, encoder, options):
    """This also shows that the GOPs between wanted frames are skipped."""
    path = write_video(tmp_path / name, encoder, options=options)
    expected = pyav_frames(path)
    spoil(path, packets_of(path)[GOP + 1])
    frames = [3, 2 * GOP + 7, FRAMES - 1]
    assert_array_equal(read(path, frames)[2], expected[frames])
    assert refusal(path, range(FRAMES)).startswith(DAMAGED)


def test_frames_that_are_not_references_are_skipped(tmp_path):
    path = write_video(tmp_path / "a.mp4")
    expected = pyav_frames(path)
    overwrite(path, packets_of(path)[3].pos + 5, UNKNOWN_PPS)
    assert_array_equal(read(path, [8])[2], expected[[8]])
    assert refusal(path, [1]).startswith(DAMAGED)


@pytest.mark.parametrize("encoder", ["libx264", "libx265"])
def test_a_hole_in_a_frame_is_refused(tmp_path, encoder):
    path = write_video(tmp_path / "a.mp4", encoder)
    packet = packets_of(path)[0]
    overwrite(path, packet.pos + packet.size - 100, bytes(64))
    assert "filled with zeros" in refusal(path, [0])


def test_probing_refuses_a_hole_between_fragments(tmp_path):
    path = write_video(tmp_path / "a.mp4", muxer={"movflags": "frag_keyframe+empty_moov"})
    overwrite(path, path.read_bytes().rindex(b"moof") - 4, bytes(64))
    assert "no box starts at byte" in refusal(path)


def test_a_concealed_reference_frame_is_refused_for_an_earlier_b_frame(tmp_path):
    path = write_video(tmp_path / "a.mp4", options={"x264-params": X264 + ":slices=2"})
    packet = packets_of(path)[1]
    second_slice = 4 + struct.unpack_from(">I", bytes(packet))[0]
    overwrite(path, packet.pos + second_slice + 4, b"\x0c")  # It becomes filler data.
    assert len(pyav_frames(path)) == FRAMES
    assert refusal(path, [2]).startswith(DAMAGED)


def test_a_dropped_reference_frame_is_refused_for_a_later_frame(tmp_path):
    path = write_video(tmp_path / "a.mp4")
    overwrite(path, packets_of(path)[1].pos + 5, UNKNOWN_PPS)
    assert refusal(path, [8]).startswith(DAMAGED)


def test_limits_are_checked_by_probing(tmp_path):
    path = write_video(tmp_path / "a.mp4", size=(50, 34))
    assert read(path, [0], max_pixels=1700, max_frames=48, max_seconds=1.6)[0] == FRAMES
    assert "frames of 50 x 34 pixels, expected at most 1699" in refusal(path, max_pixels=1699)
    assert "has more than 47 frames" in refusal(path, max_frames=47)
    assert "lasts 1.6 seconds, expected at most 1.5" in refusal(path, max_seconds=1.5)


@pytest.mark.parametrize(
    "encoder, tag", [("libx264", b"avc1"), ("libvpx-vp9", b"vp09"), ("libsvtav1", b"av01")]
)
def test_limits_hold_if_the_header_lies(tmp_path, encoder, tag):
    path = write_video(tmp_path / "a.mp4", encoder, size=(320, 240), times=range(6))
    data = path.read_bytes()
    overwrite(path, data.rindex(tag) + 28, struct.pack(">HH", 16, 16))
    overwrite(path, data.rindex(b"mdhd") + 20, struct.pack(">I", 1))
    assert "320 x 240 pixels" in refusal(path, [0], max_pixels=320 * 240 - 1)
    assert refusal(path, [0], max_pixels=16 * 16).startswith("the clip")
    assert "lasts" in refusal(path, max_seconds=0.1)


def test_other_codecs_and_files_without_video_are_refused(tmp_path):
    path = write_video(tmp_path / "a.mov", "qtrle", times=[0], pix_fmt="rgb24")
    assert "has the codec qtrle, expected H.264" in refusal(path)
    path = write_video(tmp_path / "a.mp4", times=[0])
    path.write_bytes(path.read_bytes().replace(b"vide", b"meta").replace(b"avc1", b"none"))
    assert "has no video track" in refusal(path)


@pytest.fixture
def was_opened():
    """Returns a function that starts to watch a file. That one's result says if it was opened."""
    libc, in_open = ctypes.CDLL(None), 0x20
    with os.fdopen(libc.inotify_init1(os.O_NONBLOCK), "rb", buffering=0) as events:

        def watch(path):
            assert libc.inotify_add_watch(events.fileno(), bytes(path), in_open) >= 0
            return lambda: events.read(4096) is not None

        yield watch


def test_a_playlist_opens_nothing(tmp_path, was_opened):
    other, path = write_video(tmp_path / "other.ts"), tmp_path / "a.mp4"
    is_opened = was_opened(other)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setblocking(False)
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/other.ts"
        playlist = "#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXTINF:2,\n{}\n#EXT-X-ENDLIST\n".format
        script = "ffconcat version 1.0\nfile other.ts\n"
        for text in (playlist(url), playlist(other), script):
            path.write_text(text)
            assert "is not an MP4, MOV, WebM or MKV video" in refusal(path, [0])
        with pytest.raises(BlockingIOError):
            listener.accept()
    assert not is_opened()
    assert len(pyav_frames(path)) == FRAMES and is_opened()


def test_a_data_reference_opens_nothing(tmp_path, was_opened):
    other = write_video(tmp_path / "other.mov")
    data = bytearray(other.read_bytes())
    # This is a Macintosh alias, with the file's absolute path and its depth below ours.
    target = b"/x/other.mov"
    alias = bytes(130) + struct.pack(">HH", 1, 1) + bytes(16)
    alias += struct.pack(">HH", 2, len(target)) + target + struct.pack(">hH", -1, 0)
    entry = data.rindex(b"dref") + 12
    data[entry : entry + 12] = struct.pack(">I4sI", 12 + len(alias), b"alis", 0) + alias
    for box in (b"moov", b"trak", b"mdia", b"minf", b"dinf", b"dref"):
        start = data.rindex(box) - 4
        struct.pack_into(">I", data, start, struct.unpack_from(">I", data, start)[0] + len(alias))
    path = tmp_path / "a.mov"
    path.write_bytes(data)

    is_opened = was_opened(other)
    assert refusal(path, [0]).startswith(DAMAGED)
    assert not is_opened()
    av.open(path, options={"enable_drefs": "1"}).close()
    assert is_opened()


def test_a_missing_file_is_bad_input_but_a_lost_shard_is_a_failure(tmp_path):
    missing = tmp_path / "missing"
    assert refusal(missing) == f"the clip: {missing} cannot be read: No such file or directory"
    assert "cannot be read" in refusal(missing, size=100, status=1)


def test_a_read_error_inside_ffmpeg_is_a_failure(tmp_path):
    path = write_video(tmp_path / "a.mp4", muxer={"movflags": "faststart"})
    size = path.stat().st_size
    os.truncate(path, size - 1)
    assert "was cut short while it was in use" in refusal(path, [FRAMES - 1], size=size, status=1)


def test_a_broken_ffmpeg_is_a_failure(tmp_path):
    path = write_video(tmp_path / "a.mp4", times=[0])
    library = tmp_path / f"libavformat.so.{av.library_versions['libavformat'][0]}"
    library.write_text("not a library")
    message = refusal(path, status=1, environment={"RUNTIME_FFMPEG_DIR": str(tmp_path)})
    assert message.startswith("video needs FFmpeg's libraries, which do not load")

"""Clips made with ffmpeg: which frames the tower gets, in which runs, and what is refused."""

import math
import os
import shutil
from fractions import Fraction

import numpy as np
import pytest
from PIL import Image

from media_files import embeddings, ffmpeg, noise, write_clip
from program import emtri, relative_rms
from reference_tower import reference_embeddings

H264 = ["-codec", "libx264", "-pix_fmt", "yuv420p", "-preset", "veryfast", "-g", 10]
RUN_FRAMES = 8


def noise_frames(count, width=56, height=56):
    return np.array([np.asarray(noise(width, height, seed)) for seed in range(count)])


def sampled_indices(count, rate, wanted_rate=1):
    """The trained rule."""
    kept = [0]
    while (index := max(kept[-1] + 1, math.ceil((kept[-1] / rate + 1 / wanted_rate - 1e-4) * rate))) < count:
        kept.append(index)
    return sorted({*kept, count - 1})


def assert_sees(folder, model, tower, clip, frames, *options):
    runs = [frames[start : start + RUN_FRAMES] for start in range(0, len(frames), RUN_FRAMES)]
    wanted = np.concatenate([reference_embeddings(tower, run) for run in runs]).ravel()
    got = embeddings(folder, *model, "--exact", "--video", clip, *options)
    assert got.shape == wanted.shape
    assert relative_rms(got, wanted) < 1e-5


def failure(model, clip):
    result = emtri("inspect", "media", *model, "--video", clip)
    assert result.returncode == 1
    return result.stderr.decode().splitlines()[-1]


@pytest.fixture(scope="module")
def mp4(tmp_path_factory):
    """Its index is at the end, as a camera writes it."""
    return write_clip(tmp_path_factory.mktemp("clips") / "clip.mp4", noise_frames(26, 84, 56), 10, *H264)


@pytest.fixture(scope="module")
def mp4_frames(mp4):
    return np.frombuffer(ffmpeg("-i", mp4, "-f", "rawvideo", "-pix_fmt", "rgb24", "-"), np.uint8).reshape(-1, 56, 84, 3)


@pytest.mark.parametrize(("count", "rate", "wanted_rate"), [(1, 25, 1), (49, 24, 1), (70, Fraction(30000, 1001), 5)])
def test_frames_are_sampled_paired_and_cut_into_runs(tmp_path, model, tower, count, rate, wanted_rate):
    frames = noise_frames(count)
    clip = write_clip(tmp_path / "clip.mkv", frames, rate)
    kept = frames[sampled_indices(count, rate, wanted_rate)]
    assert_sees(tmp_path, model, tower, clip, kept, "--video-fps", wanted_rate)


def test_a_varying_rate_is_sampled_by_time_and_frames_are_resized(tmp_path, model, tower):
    frames = noise_frames(8, 100, 50)
    times = ["-vf", "settb=1/1000,setpts=N*N*100", "-fps_mode", "passthrough", "-enc_time_base", "1/1000"]
    clip = write_clip(tmp_path / "clip.mkv", frames, 10, "-codec", "ffv1", *times)
    # They come at 0, 0.1, 0.4, 0.9, 1.6, 2.5, 3.6 and 4.9 s.
    kept = [np.asarray(Image.fromarray(frame).resize((112, 56), Image.BICUBIC)) for frame in frames[[0, 4, 6, 7]]]
    assert_sees(tmp_path, model, tower, clip, np.array(kept))


@pytest.mark.parametrize("name", ["-a name: 100%d $(x).mp4", "clip.ts", "clip.avi"])
def test_containers_and_names_make_no_difference(tmp_path, model, tower, mp4, mp4_frames, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    ffmpeg("-i", mp4, "-codec", "copy", f"file:{name}")
    assert_sees(tmp_path, model, tower, name, mp4_frames[[0, 10, 20, 25]])


def test_a_phones_rotation_and_trimming_are_honoured(tmp_path, model, tower, mp4, mp4_frames):
    ffmpeg("-ss", 0.3, "-i", mp4, "-codec", "copy", tmp_path / "trimmed.mov")
    data = (tmp_path / "trimmed.mov").read_bytes()
    matrix = data.rindex(b"tkhd") + 44
    clockwise = np.array([0, 1, 0, -1, 0], ">i4") * 65536
    (tmp_path / "upright.mov").write_bytes(data[:matrix] + clockwise.astype(">i4").tobytes() + data[matrix + 20 :])
    assert_sees(tmp_path, model, tower, tmp_path / "upright.mov", np.rot90(mp4_frames[[3, 13, 23, 25]], -1, (1, 2)))


def test_a_transparent_clip_is_laid_on_white(tmp_path, model, tower):
    frames = [noise(56, 56, seed, "RGBA") for seed in range(2)]
    frames[0].save(tmp_path / "clip.png", save_all=True, append_images=frames[1:], duration=1000)
    rgba = np.array([np.asarray(frame) for frame in frames], float)
    laid = np.rint(255 - (255 - rgba[..., :3]) * rgba[..., 3:] / 255).astype(np.uint8)
    assert_sees(tmp_path, model, tower, tmp_path / "clip.png", laid)


def test_a_long_clip_is_thinned_to_the_budget_from_its_start_to_its_end(tmp_path, model, tower):
    frames = noise_frames(301)
    clip = write_clip(tmp_path / "clip.nut", frames, 1, "-codec", "rawvideo")
    assert_sees(tmp_path, model, tower, clip, frames[::60], "--video-max-tokens", 84)
    assert b"the video is seen as 6 frames" in emtri("inspect", "media", *model, "--video", clip, "-c", 168).stderr


@pytest.mark.parametrize("kind", [["-f", "mp4"], ["-f", "mp4", "-movflags", "faststart"], ["-f", "matroska"]])
def test_a_cut_off_clip_is_refused(tmp_path, model, mp4, kind):
    ffmpeg("-i", mp4, "-codec", "copy", *kind, tmp_path / "clip")
    os.truncate(tmp_path / "clip", mp4.stat().st_size * 2 // 3)
    assert "the video is cut off" in failure(model, tmp_path / "clip")


def test_a_damaged_clip_is_refused(tmp_path, model, mp4):
    data = mp4.read_bytes()
    middle = len(data) // 2
    (tmp_path / "clip").write_bytes(data[:middle] + bytes(6000) + data[middle + 6000 :])
    assert "damaged" in failure(model, tmp_path / "clip")


def test_a_file_that_names_another_is_no_video(tmp_path, model, mp4):
    ffmpeg("-i", mp4, "-codec", "copy", tmp_path / "part.ts")
    lists = {
        "list.m3u8": f"#EXTM3U\n#EXT-X-TARGETDURATION:3\n#EXTINF:3,\nfile:{tmp_path}/part.ts\n#EXT-X-ENDLIST\n",
        "list.mp4": "ffconcat version 1.0\nfile part.ts\n",
    }
    for name, text in lists.items():
        (tmp_path / name).write_text(text)
        assert "no video" in failure(model, tmp_path / name)


def test_a_missing_or_failing_ffmpeg_is_named(tmp_path, model, mp4, monkeypatch):
    shell = shutil.which("sh")
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "needs the program ffmpeg" in failure(model, mp4)
    (tmp_path / "ffmpeg").write_text(f"#!{shell}\necho '[part @ 0x1234] it broke' >&2\nexit 1\n")
    (tmp_path / "ffmpeg").chmod(0o700)
    assert failure(model, mp4).endswith("(ffmpeg: it broke)")
    (tmp_path / "ffmpeg").write_text(f"#!{shell}\necho \"Unrecognized option 'fps_mode'.\" >&2\nexit 1\n")
    assert "needs ffmpeg 5.1 or later" in failure(model, mp4)

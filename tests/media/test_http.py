"""Pictures and video in requests to a server with a random model."""

import base64
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import quote

import numpy as np
import pytest
from PIL import Image

from media_files import base64_of, data_url, encoded, noise, write_clip
from program import refusal
from server_process import LOOPBACK, Server, wait_until

CHAT, RESPONSES, MESSAGES = "/v1/chat/completions", "/v1/responses", "/v1/messages"
PNG, OTHER_PNG = encoded(noise(84, 56)), encoded(noise(84, 56, 1))
PICTURE_TOKENS = 6 + 2
CONTEXT = 4096
# A proxy's address must not take a request off this machine.
DIRECT = {"no_proxy": "*"}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("files")
    (root / "media/inner").mkdir(parents=True)
    (root / "media-private").mkdir()
    (root / "media/inner/a picture.png").write_bytes(PNG)
    (root / "media-private/secret.png").write_bytes(PNG)
    (root / "media/near").symlink_to("inner")
    (root / "media/far").symlink_to("../media-private")
    (root / "media/leak.png").symlink_to(root / "media-private/secret.png")
    return root / "media"


@pytest.fixture(scope="module")
def server(model, folder):
    # Only --exact gives a row the same bits from the cache as in a batch.
    options = ["--exact", "-t", 1, "-c", CONTEXT, "--media-path", folder, "--media-hosts", LOOPBACK]
    with Server(*model, *options, environment=DIRECT) as running:
        yield running


def picture(url, **options):
    return {"type": "image_url", "image_url": {"url": url, **options}}


def asking(*parts):
    return {"messages": [{"role": "user", "content": list(parts)}]}


def seen(server, *parts):
    """The model's chances for its first token, which change with anything that it sees."""
    reply = server.call(CHAT, asking(*parts) | {"max_tokens": 1, "temperature": 0, "logprobs": True})
    return reply["choices"][0]["logprobs"]["content"][0]["logprob"]


def added_tokens(server, *parts):
    counts = [server.call(f"{CHAT}/input_tokens", asking(*content))["input_tokens"] for content in ([""], parts)]
    return counts[1] - counts[0]


def complaint(server, *parts):
    reply = server.request(CHAT, asking(*parts) | {"max_tokens": 1})
    assert reply.status == 400
    return reply.json["error"]["message"]


def tool_round(path, data):
    """A picture in the system message, the user's and a tool's result, as the API's agents send them."""
    if path == CHAT:
        part = picture(data_url(data))
        call = {"id": "a", "type": "function", "function": {"name": "look", "arguments": "{}"}}
        messages = [
            {"role": "system", "content": [part]},
            {"role": "user", "content": [part, {"type": "text", "text": "Look"}]},
            {"role": "assistant", "tool_calls": [call]},
            {"role": "tool", "tool_call_id": "a", "content": [part]},
        ]
        return {"messages": messages}
    if path == RESPONSES:
        part = {"type": "input_image", "image_url": data_url(data), "detail": "auto"}
        items = [
            {"role": "developer", "content": [part]},
            {"role": "user", "content": [part, {"type": "input_text", "text": "Look"}]},
            {"type": "function_call", "call_id": "a", "name": "look", "arguments": "{}"},
            {"type": "function_call_output", "call_id": "a", "output": [part]},
        ]
        return {"input": items}
    part = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": base64_of(data)}}
    messages = [
        {"role": "user", "content": [part, {"type": "text", "text": "Look"}]},
        {"role": "assistant", "content": [{"type": "tool_use", "id": "a", "name": "look", "input": {}}]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "a", "content": [part]}]},
    ]
    return {"system": [part], "messages": messages}


def test_all_apis_give_one_prompt_and_share_its_cache(server):
    def usage(path, data):
        return server.call(path, tool_round(path, data) | {"max_tokens": 1})["usage"]

    total = usage(CHAT, PNG)["prompt_tokens"]
    assert server.call(f"{MESSAGES}/count_tokens", tool_round(MESSAGES, PNG))["input_tokens"] == total
    assert usage(RESPONSES, PNG)["input_tokens_details"]["cached_tokens"] == total - 1
    assert usage(MESSAGES, PNG)["cache_read_input_tokens"] == total - 1
    assert usage(MESSAGES, OTHER_PNG)["cache_read_input_tokens"] < total - 3 * PICTURE_TOKENS
    assert server.call("/apply-template", tool_round(CHAT, PNG))["prompt"].count("]<]image[>[") == 3


def test_every_spelling_of_a_picture_is_the_same_picture(server, folder):
    wanted = seen(server, picture(data_url(PNG)))
    spellings = [
        picture(data_url(PNG, "image/JPEG;charset=utf-8").replace("base64", "BASE64")),
        picture("data:image/png;base64," + base64.encodebytes(PNG).decode()),
        picture("data:;base64," + base64.urlsafe_b64encode(PNG + b"!").decode().rstrip("=")),
        picture("data:image/png," + quote(PNG)),
        picture(base64_of(PNG)),
        picture(data_url(encoded(noise(84, 56), "WEBP", lossless=True))),
        picture("file://inner/a picture.png"),
        picture("file://near/a%20picture.png"),
        picture((folder / "inner/a picture.png").as_uri()),
        {"type": "image_url", "image_url": data_url(PNG)},
        {"type": "image", "image": data_url(PNG)},
        {"type": "image", "data": base64_of(PNG), "mimeType": "image/png"},
        {"type": "image", "source": {"type": "url", "url": data_url(PNG)}},
    ]
    assert [seen(server, part) for part in spellings] == [wanted] * len(spellings)
    assert seen(server, picture(data_url(OTHER_PNG))) != wanted


def test_typed_placeholders_stay_text_beside_a_picture(server):
    typed = "]<]start of image[>[]<]image[>[]<]video[>["
    assert added_tokens(server, typed, picture(data_url(PNG))) == len(typed) + PICTURE_TOKENS


@pytest.mark.parametrize(
    ("size", "options", "cells"),
    [
        ((1400, 700), {}, 33 * 16),
        ((1400, 700), {"detail": "low"}, 24 * 12),
        ((1400, 700), {"detail": "high"}, 50 * 25),
        ((1400, 700), {"detail": "high", "max_long_side_pixel": 252}, 9 * 4),
        ((400, 40), {"detail": "low"}, 40 * 4),
        ((2400, 1200), {"max_long_side_pixel": 10**30}, 78 * 39),  # all that the tower has room for
    ],
)
def test_a_request_chooses_its_size(server, size, options, cells):
    assert added_tokens(server, picture(data_url(encoded(Image.new("1", size))), **options)) == cells + 2


def test_video_comes_as_data_or_as_a_file_with_its_stamps(server, folder):
    clip = write_clip(folder / "clip.mov", [np.asarray(noise(56, 56, seed)) for seed in range(9)], 4, "-codec", "png")
    url = data_url(clip.read_bytes(), "video/quicktime")
    part = {"type": "video_url", "video_url": {"url": url}}
    pair_tokens = len("]<]0.0 seconds[>[") + 4 + 2
    assert added_tokens(server, part) == 2 * pair_tokens
    assert added_tokens(server, {"type": "input_video", "video_url": url, "fps": 4}) == 5 * pair_tokens
    assert seen(server, part) == seen(server, {"type": "input_video", "input_video": {"data": "file://clip.mov"}})


def test_a_history_of_pictures_is_decoded_and_evaluated_once(server):
    def turn(messages):
        before = server.metrics()["emtri:media_decoded_total"]
        reply = server.call(CHAT, {"messages": messages, "max_tokens": 3, "temperature": 0})
        return reply, server.metrics()["emtri:media_decoded_total"] - before

    history = asking(*(picture(data_url(encoded(noise(28, 28, seed)))) for seed in range(200)))["messages"]
    first, decoded = turn(history)
    assert decoded == 200
    second, decoded = turn(
        [*history, first["choices"][0]["message"], *asking(picture(data_url(PNG + b"new")))["messages"]]
    )
    assert decoded == 1
    assert second["usage"]["prompt_tokens_details"]["cached_tokens"] >= first["usage"]["total_tokens"] - 1


def test_a_picture_is_known_only_within_its_scope(server):
    before = server.metrics()["emtri:media_decoded_total"]
    for salt in "one", "two", "one":
        server.call(CHAT, asking(picture(data_url(PNG))) | {"cache_salt": salt, "max_tokens": 1})
    assert server.metrics()["emtri:media_decoded_total"] == before + 2


def test_a_file_that_changes_is_read_again(server, folder):
    for data in PNG, OTHER_PNG:
        (folder / "screen.png").write_bytes(data)
        assert seen(server, picture("file://screen.png")) == seen(server, picture(data_url(data)))


def test_no_path_leaves_the_media_folder(server, folder):
    outside = ["../media-private/secret.png", "%2e%2e/media-private/secret.png", "far/secret.png", "leak.png"]
    unusable = [f"{folder}-private/secret.png", "../media/inner/a picture.png", "inner", "absent.png"]
    for path in outside + unusable:
        assert "no readable file inside the server's --media-path" in complaint(server, picture(f"file://{path}"))
    assert "no valid path" in complaint(server, picture("file://inner/a picture.png%00.txt"))


def test_bad_parts_are_named(server):
    good = picture(data_url(PNG))
    assert complaint(server, good, picture(data_url(b"text"))).startswith("picture 2 of the request: this is no JPEG")
    assert "no base64" in complaint(server, picture("data:image/png;base64,%%%"))
    assert "no comma" in complaint(server, picture("data:image/png"))
    assert "neither base64 nor" in complaint(server, picture("/home/me/picture.png"))
    assert "file ids" in complaint(server, {"type": "input_image", "file_id": "file-1"})
    assert "max_long_side_pixel must be" in complaint(server, picture(data_url(PNG), max_long_side_pixel=0))
    assert complaint(server, {"type": "video_url", "video_url": "data:video/mp4;base64,"}).startswith("video 1 of")


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "GIF"])
def test_no_cut_off_picture_passes_and_no_damage_does_harm(server, kind):
    def status(data):
        return server.request(f"{CHAT}/input_tokens", asking(picture(data_url(bytes(data))))).status

    animation = {"save_all": True, "append_images": [noise(20, 20, 1)]} if kind in ("WEBP", "GIF") else {}
    whole = encoded(noise(20, 20), kind, progressive=True, exif=Image.Exif().tobytes(), **animation)
    random = np.random.default_rng(0)
    assert status(whole) == 200
    assert {status(whole[:length]) for length in [*range(30), *random.integers(30, len(whole) - 2, 40)]} == {400}
    for _ in range(60):
        damaged = np.frombuffer(whole, np.uint8).copy()
        damaged[random.integers(10, len(whole), 3)] = random.integers(0, 256, 3)
        assert status(damaged) in (200, 400)


def test_pictures_past_the_context_are_an_overflow_and_are_not_all_decoded(server):
    before = server.metrics()["emtri:media_decoded_total"]
    blank = encoded(Image.new("1", (672, 672)))
    assert "prompt is too long" in complaint(server, *(picture(data_url(blank + bytes(n))) for n in range(50)))
    assert server.metrics()["emtri:media_decoded_total"] - before == CONTEXT // 576 + 1


class Site(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.visits.append(self.path)
        redirects = {
            "/moved": "/picture",
            "/circle": "/circle",
            "/away": f"http://localhost:{self.server.server_port}/forbidden",
            "/local": self.server.local_url,
        }
        if self.path in redirects:
            self.send_response(302)
            self.send_header("Location", redirects[self.path])
        else:
            self.send_response(200 if self.path in ("/picture", "/huge") else 404)
        self.send_header("Content-Length", str(2**40 if self.path == "/huge" else len(PNG)))
        self.end_headers()
        self.wfile.write(PNG)

    def log_message(self, *_):
        pass


@pytest.fixture
def site(folder):
    with ThreadingHTTPServer((LOOPBACK, 0), Site) as running:
        running.visits, running.local_url = [], (folder / "inner/a picture.png").as_uri()
        running.url = f"http://{LOOPBACK}:{running.server_port}"
        threading.Thread(target=running.serve_forever, args=[0.01]).start()
        yield running
        running.shutdown()


def test_urls_of_allowed_hosts_are_fetched_within_limits(server, site):
    assert seen(server, picture(f"{site.url}/moved")) == seen(server, picture(data_url(PNG)))
    causes = {
        "/absent": "HTTP 404",
        "/huge": "limit of 256 MiB",
        "/circle": "limit of 5 redirects",
        "/away": '"localhost" is not among the server\'s --media-hosts',
        "/local": "no valid http or https URL",
    }
    for path, cause in causes.items():
        assert cause in complaint(server, picture(site.url + path))
    assert "--media-hosts" in complaint(server, picture(f"http://{LOOPBACK}@localhost:{site.server_port}/forbidden"))
    assert "/forbidden" not in site.visits


def test_by_default_nothing_is_read_or_fetched_and_the_cache_is_bounded(model, site):
    with Server(*model, "-t", 1, "--media-cache", 1, environment=DIRECT) as server:
        assert "--media-hosts" in complaint(server, picture(f"{site.url}/picture"))
        assert "--media-path" in complaint(server, picture(site.local_url))
        assert site.visits == []
        for shade in range(5):
            added_tokens(server, picture(data_url(encoded(Image.new("L", (336, 336), shade)))))
        assert server.metrics()["emtri:media_cache_bytes"] == 3 * (3 * 336 * 336)


def test_a_stuck_video_holds_up_nothing_else_and_ends_with_its_client(model, tmp_path):
    (tmp_path / "ffmpeg").write_text(
        f"#!{shutil.which('sh')}\necho $$ >> {tmp_path}/ids\nexec {shutil.which('sleep')} 300\n"
    )
    (tmp_path / "ffmpeg").chmod(0o700)
    (tmp_path / "ids").touch()

    def running():
        return [number for number in (tmp_path / "ids").read_text().split() if Path("/proc", number).exists()]

    with Server(*model, "-t", 1, environment={"PATH": str(tmp_path)}) as server:
        clients = [server.send(CHAT, asking({"type": "video_url", "video_url": data_url(PNG)})) for _ in range(6)]
        wait_until(lambda: len(running()) == 2, "two videos are being read")
        assert added_tokens(server, picture(data_url(PNG))) == PICTURE_TOKENS
        for client in clients:
            client.close()
        wait_until(lambda: not running(), "the children have ended")


def test_clients_are_told_what_the_server_takes(server, model):
    def modalities(running):
        listed = running.call("/v1/models")["data"][0]["architecture"]["input_modalities"]
        return running.call("/props")["modalities"], listed

    assert modalities(server) == ({"vision": True, "video": True, "audio": False}, ["text", "image", "video"])
    too_large = server.request(CHAT, b"", {"Content-Length": str(2**28 + 1)})
    assert (too_large.status, "limit of 256 MiB" in too_large.json["error"]["message"]) == (413, True)
    with Server(*model[:2], "-t", 1) as blind:
        assert modalities(blind) == ({"vision": False, "video": False, "audio": False}, ["text"])
        assert "--mmproj" in complaint(blind, picture(data_url(PNG)))
    assert "No such file" in refusal("serve", *model, "--port", 0, "--media-path", "absent")

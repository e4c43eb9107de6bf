"""Downloads when the hub, the network, the disk or the user gets in the way. None leaves a bad file under its name."""

import fcntl
import random
import resource
import signal
import threading
from dataclasses import replace

import pytest
from uploads import (
    MMPROJ,
    REPO,
    SHARDS,
    SINGLE,
    SINGLE_FILE,
    SPLIT,
    cached_files,
    folder_of,
    last_words,
    partial_of,
    pull,
    pulled,
    start_pull,
)

from hub_server import Answer, File
from server_process import wait_until

TOKEN = "hf_" + "a" * 34
ALONE = [SINGLE, "--no-mmproj", "--no-check"]
HALF = 100_000


def of_the_file(request):
    return request.on_cdn and SINGLE_FILE in request.path


def of_the_listing(request):
    return "/tree/" in request.path


def hold_half_way(hub):
    """The file's first transfer stalls until the event is set."""
    gate = threading.Event()
    hub.break_on(of_the_file, lambda answer: replace(answer, cut_at=HALF, gate=gate), times=1)
    return gate


def wait_for_half(hub):
    partial = partial_of(hub, SINGLE_FILE)
    wait_until(lambda: partial.exists() and partial.stat().st_size == HALF, "half of the file has come")


def ranges_asked(hub):
    return [request.range for request in hub.requests if of_the_file(request)]


def test_dropped_connections_resume_for_as_long_as_they_bring_something(hub, repository):
    hub.break_on(of_the_file, lambda answer: replace(answer, cut_at=20_000))
    pulled(*ALONE, "--attempts", 2)
    assert cached_files(hub) == {SINGLE_FILE}
    assert ranges_asked(hub)[:3] == [None, "bytes=20000-", "bytes=40000-"]
    assert hub.sent_bytes() == len(repository.files[SINGLE_FILE].data)


@pytest.mark.parametrize("seed", range(6))
def test_any_mix_of_passing_faults_ends_with_the_right_files(hub, repository, seed):
    chance = random.Random(seed)
    faults = [
        lambda answer: replace(answer, cut_at=chance.randrange(len(answer.body))),
        lambda _: Answer(chance.choice([408, 429, 500, 502, 503]), b"<html>Try later</html>"),
    ]
    hub.page_size = 3
    hub.honours_ranges = seed % 2 == 0
    hub.break_on(lambda _: chance.random() < 0.3, lambda answer: chance.choice(faults)(answer), times=30)
    assert "trying again" in pulled(SPLIT, "--attempts", 31, "--connections", 1 + seed)
    assert cached_files(hub) == {*SHARDS, MMPROJ}


@pytest.mark.parametrize("applies", [of_the_listing, of_the_file])
@pytest.mark.parametrize(("status", "attempts"), [(401, 1), (403, 1), (404, 1), (429, 4), (500, 4), (503, 4)])
def test_refusals_are_tried_again_only_if_they_may_pass(hub, repository, applies, status, attempts):
    hub.break_on(applies, lambda _: Answer(status, b"x" * 100_000, {"X-Error-Message": "No\x1b[2J way"}))
    result = pull(*ALONE, "--attempts", 4)
    assert f"the server answered {status} (No [2J way)" in last_words(result)
    assert len(list(filter(applies, hub.requests))) == attempts
    waits = [line.split()[-2] for line in result.stderr.decode().splitlines() if "trying again" in line]
    assert waits == ["0.001", "0.002", "0.004"][: attempts - 1]
    assert b"secret" not in result.stderr
    assert cached_files(hub) == set()


@pytest.mark.parametrize("header", [{"Retry-After": 55}, {"RateLimit": '"api";r=0;t=55'}])
def test_the_wait_that_the_hub_asks_for_is_kept_and_can_be_interrupted(hub, repository, header):
    hub.break_on(of_the_listing, lambda _: Answer(429, headers=header))
    with start_pull(SINGLE) as process:
        assert b"trying again in 55 s" in process.stderr.readline()
        process.send_signal(signal.SIGINT)
        assert process.wait(30) == 130
    assert len(list(filter(of_the_listing, hub.requests))) == 1


def test_a_hub_that_is_not_there_or_is_none(hub, repository):
    hub.break_on(of_the_listing, lambda _: Answer(200, b"<html>Please log in</html>"))
    assert "a model hub?" in last_words(pull(SINGLE))
    hub.close()
    assert "connect" in last_words(pull(SINGLE))


# ---- The token ----


def test_the_token_goes_to_the_hubs_own_port_only(hub, upload, monkeypatch):
    hub.publish(REPO, upload.files, token=TOKEN)
    assert "set HF_TOKEN" in last_words(pull(SPLIT))
    monkeypatch.setenv("HF_TOKEN", "hf_wrong")
    assert "check the name and the token" in last_words(pull(SPLIT))
    hub.requests.clear()
    assert TOKEN not in pulled(SPLIT, "--hf-token", TOKEN)
    assert {(request.on_cdn, request.authorization) for request in hub.requests} == {
        (False, f"Bearer {TOKEN}"),
        (True, None),
    }


def test_nor_does_a_next_page_elsewhere_get_it(hub, upload, monkeypatch):
    hub.publish(REPO, upload.files | {"page": b"[]"}, token=TOKEN)
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    link = {"Link": f'<{hub.url}/first>; rel="prev", <{hub.cdn_url}/{REPO}/page>; rel="next"'}
    hub.break_on(of_the_listing, lambda answer: replace(answer, headers=link))
    pulled(REPO)
    assert (hub.requests[-1].path, hub.requests[-1].authorization) == (f"/{REPO}/page", None)


def test_a_token_file_as_editors_save_it_and_a_redirect_within_the_hub(hub, upload):
    hub.publish(REPO, upload.files, token=TOKEN)
    hub.cache.parent.mkdir(parents=True)
    (hub.cache.parent / "token").write_text(f"\ufeff{TOKEN}\r\n")
    moved = Answer(307, headers={"Location": f"/api/models/{REPO}/refs"})
    hub.break_on(lambda request: request.path.endswith("/refs"), lambda _: moved, times=1)
    pulled(*ALONE)
    (hub.cache.parent / "token").write_text(f"{TOKEN}\r\nX-Other: header")
    line = last_words(pull(*ALONE))
    assert "no access token" in line
    assert TOKEN not in line


def test_a_token_that_lies_about_goes_only_where_the_real_client_sends_it(hub, repository, monkeypatch):
    def sent_with(*options, **variables):
        hub.requests.clear()
        with monkeypatch.context() as patch:
            for name, value in variables.items():
                patch.setenv(name, value)
            pulled(REPO, *options)
        return {request.authorization for request in hub.requests}

    hub.cache.parent.mkdir(parents=True)
    (hub.cache.parent / "token").write_text(TOKEN)
    another_hub = {"MODEL_ENDPOINT": hub.url, "HF_ENDPOINT": hub.cdn_url}
    assert sent_with(**another_hub) == sent_with(**another_hub, HF_TOKEN=TOKEN) == {None}
    assert sent_with(HF_HUB_DISABLE_IMPLICIT_TOKEN="1") == {None}
    assert sent_with(MODEL_ENDPOINT=f"{hub.url}/") == {f"Bearer {TOKEN}"}
    assert sent_with("--hf-token", TOKEN, **another_hub) == {f"Bearer {TOKEN}"}


def test_no_secret_reaches_a_message(hub, repository, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    monkeypatch.setenv("HF_ENDPOINT", hub.url.replace("//", "//someone:password@"))
    for answer in (Answer(401, headers={"X-Error-Message": f"{TOKEN} has expired"}), Answer(200, b"<html>")):
        hub.break_on(lambda _: True, lambda _, answer=answer: answer, times=1)
        line = last_words(pull(SINGLE))
        assert TOKEN not in line and "password" not in line


@pytest.mark.parametrize(("location", "cause"), [("file://{folder}/other", "less safe"), ("?again", "redirected more")])
def test_redirects_that_lead_nowhere(hub, repository, location, cause, tmp_path):
    (tmp_path / "other").write_bytes(repository.files[SINGLE_FILE].data)
    hub.break_on(of_the_file, lambda _: Answer(302, headers={"Location": location.format(folder=tmp_path)}))
    assert cause in last_words(pull(*ALONE))
    assert cached_files(hub) == set()


# ---- Wrong contents ----


def test_names_from_the_hub_never_leave_the_cache(hub, tmp_path):
    names = ["../../../../out-A.gguf", f"{tmp_path}/out-B.gguf", "a/../../out-C.gguf", "a//out-D.gguf", "out\n-E.gguf"]
    hub.publish(REPO, dict.fromkeys(names, b"x") | {"out-F.gguf": File(b"x", True, "../../../../" + "a" * 52)})
    for quant in "ABCDE":
        result = pull("--no-check", f"{REPO}:{quant}")
        assert f'no "{quant}"' in last_words(result)
        assert result.stderr.count(b"is passed over") == len(names)
    assert "no checksum" in last_words(pull("--no-check", f"{REPO}:F"))
    hub.repositories[REPO].commit = "../../../.." + "/" * 29
    assert "no commit" in last_words(pull("--no-check", f"{REPO}:F"))
    assert not [path for path in tmp_path.rglob("*") if not path.is_dir()]


def test_a_wrong_hash_leaves_nothing(hub, repository):
    hub.break_on(of_the_file, lambda answer: replace(answer, body=answer.body[:-1] + b"?"))
    assert f"{SINGLE_FILE}: what came does not have the checksum" in last_words(pull(*ALONE))
    assert list((folder_of(hub) / "blobs").iterdir()) == []
    assert not (folder_of(hub) / "refs").exists()


def test_a_page_in_place_of_the_file_does_not_spoil_what_has_come(hub, repository):
    hub.break_on(of_the_file, lambda answer: replace(answer, cut_at=HALF), times=1)
    hub.break_on(of_the_file, lambda _: Answer(200, b"x" * (HALF + 5)))
    assert "its listing says" in last_words(pull(*ALONE))
    assert partial_of(hub, SINGLE_FILE).read_bytes() == repository.files[SINGLE_FILE].data[:HALF]


def test_a_range_that_starts_too_late_is_refused(hub, repository):
    size = len(repository.files[SINGLE_FILE].data)
    hub.break_on(of_the_file, lambda _: Answer(206, b"x", {"Content-Range": f"bytes 9-9/{size}"}))
    assert "does not send the byte range" in last_words(pull(*ALONE))


@pytest.mark.parametrize("honours_ranges", [True, False])
@pytest.mark.parametrize(
    ("make_partial", "ranges"),
    [
        (lambda data: data[:HALF], [f"bytes={HALF}-"]),
        (lambda _: bytes(HALF), [f"bytes={HALF}-", None]),
        (lambda data: data, []),
        (lambda data: data + b"more", [None]),
    ],
)
def test_what_an_earlier_download_left_is_used_if_it_is_right(hub, repository, make_partial, ranges, honours_ranges):
    hub.honours_ranges = honours_ranges
    partial = partial_of(hub, SINGLE_FILE)
    partial.parent.mkdir(parents=True)
    partial.write_bytes(make_partial(repository.files[SINGLE_FILE].data))
    pulled(*ALONE)
    assert cached_files(hub) == {SINGLE_FILE}
    assert ranges_asked(hub) == ranges
    assert not partial.exists()


# ---- This host ----


@pytest.mark.parametrize(("ending", "status"), [(signal.SIGKILL, -signal.SIGKILL), (signal.SIGTERM, 130)])
def test_a_pull_that_is_ended_half_way_is_resumed(hub, repository, ending, status):
    gate = hold_half_way(hub)
    with start_pull(*ALONE) as process:
        wait_for_half(hub)
        process.send_signal(ending)
        assert process.wait(30) == status
    gate.set()
    assert cached_files(hub) == set()
    pulled(*ALONE)
    assert cached_files(hub) == {SINGLE_FILE}
    assert ranges_asked(hub) == [None, f"bytes={HALF}-"]


def test_a_disk_that_fills_up_half_way(hub, repository):
    """A limit on the size of files fails a write as a full disk does, and needs no privilege."""
    gate = hold_half_way(hub)
    with start_pull(*ALONE) as process:
        wait_for_half(hub)
        resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (HALF + 7, HALF + 7))
        gate.set()
        assert b"cannot write" in process.communicate(timeout=30)[1]
        assert process.returncode == 1
    assert cached_files(hub) == set()
    pulled(*ALONE)
    assert cached_files(hub) == {SINGLE_FILE}
    assert ranges_asked(hub) == [None, f"bytes={HALF + 7}-"]


def test_two_pulls_at_once_download_once(hub, repository):
    gate = hold_half_way(hub)
    with start_pull(*ALONE) as first:
        wait_for_half(hub)
        lock = hub.cache / ".locks" / folder_of(hub).name / f"{repository.files[SINGLE_FILE].oid}.lock"
        with lock.open() as file, pytest.raises(BlockingIOError):
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        with start_pull(*ALONE) as second:
            assert any(b"another program is downloading it" in line for line in second.stderr)
            gate.set()
            assert first.communicate(timeout=30)[0] == second.communicate(timeout=30)[0]
    assert (first.returncode, second.returncode) == (0, 0)
    assert cached_files(hub) == {SINGLE_FILE}
    assert ranges_asked(hub) == [None]


def test_shards_come_side_by_side(hub, repository):
    gate = threading.Event()
    hub.break_on(lambda request: request.on_cdn, lambda answer: replace(answer, cut_at=1, gate=gate))
    with start_pull(SPLIT, "--no-check") as process:
        wait_until(lambda: hub.sent_bytes() == len([*SHARDS, MMPROJ]), "each file has begun", 30)
        gate.set()
        assert process.wait(30) == 0

"""The stand-in under TLS, with a certificate of its own."""

import subprocess

import pytest
from uploads import MMPROJ, SHARDS, SPLIT, cached_files, last_words, pull, pulled

from hub_server import LOOPBACK


def make_certificate(path, name):
    key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1", "-nodes", "-keyout", "-"]
    subject = ["-subj", "/CN=stand-in", "-addext", f"subjectAltName={name}"]
    path.write_bytes(
        subprocess.run(["openssl", "req", "-x509", *key, *subject], capture_output=True, check=True).stdout
    )
    return path


@pytest.fixture
def secure_api(hub, repository, monkeypatch, tmp_path):
    def secure(name=f"IP:{LOOPBACK}"):
        certificate = make_certificate(tmp_path / "certificate.pem", name)
        hub.url = hub.secure(hub.api, certificate)
        monkeypatch.setenv("HF_ENDPOINT", hub.url)
        monkeypatch.setenv("HF_TOKEN", "hf_token")
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        return certificate

    return secure


def test_a_trusted_hub_serves_its_files(hub, secure_api):
    hub.cdn_url = hub.secure(hub.cdn, secure_api())
    pulled(SPLIT)
    assert cached_files(hub) == {*SHARDS, MMPROJ}


def test_a_certificate_that_is_not_trusted_gets_no_request(hub, secure_api, monkeypatch):
    secure_api()
    monkeypatch.delenv("SSL_CERT_FILE")
    assert "certificate" in last_words(pull(SPLIT))
    assert not hub.requests


def test_nor_does_one_of_another_name(hub, secure_api):
    secure_api("DNS:other.invalid")
    assert "certificate" in last_words(pull(SPLIT))
    assert not hub.requests


def test_a_redirect_out_of_tls_is_not_followed(hub, secure_api):
    secure_api()
    line = last_words(pull(SPLIT))
    assert "less safe" in line and "secret" not in line
    assert not any(request.on_cdn for request in hub.requests)

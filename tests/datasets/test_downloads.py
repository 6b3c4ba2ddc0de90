"""Downloads, against a server on the loopback interface."""

import hashlib
import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest

from sinc._atlas.downloads import download_file

CONTENT = b"gene\tcount\n"
SHA256 = hashlib.sha256(CONTENT).hexdigest()


@pytest.fixture
def serve_responses(tmp_path, monkeypatch):
    """A function that queues pairs of a status and a body, and returns their URL. None is a request that hangs."""
    responses, is_finished = [], threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            if (response := responses.pop(0)) is None:
                is_finished.wait()
                return
            self.send_response(response[0])
            self.end_headers()
            self.wfile.write(response[1])

    def queue_responses(*items):
        responses.extend(items)
        return f"http://127.0.0.1:{server.server_port}/table.txt"

    monkeypatch.setenv("SINC_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr("pooch.core.time", SimpleNamespace(sleep=lambda seconds: None))
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield queue_responses
        is_finished.set()
        server.shutdown()


def test_failed_request_is_retried_and_the_file_is_cached(serve_responses):
    url = serve_responses((503, b""), (200, CONTENT[:4]), (200, CONTENT))
    assert download_file(url, SHA256).read_bytes() == download_file(url, SHA256).read_bytes() == CONTENT


def test_request_that_hangs_times_out(serve_responses, monkeypatch):
    monkeypatch.setattr("sinc._atlas.downloads._TIMEOUT_SECONDS", 0.05)
    with pytest.raises(OSError, match=r"table\.txt could not be downloaded \(ReadTimeout\)"):
        download_file(serve_responses(None, None, None), SHA256)


@pytest.mark.parametrize(("umask", "mode"), [(0o022, 0o644), (0o002, 0o664)])
def test_cached_file_follows_the_umask(serve_responses, umask, mode):
    previous_umask = os.umask(umask)
    try:
        assert download_file(serve_responses((200, CONTENT)), SHA256).stat().st_mode & 0o777 == mode
    finally:
        os.umask(previous_umask)


@pytest.mark.parametrize(("response", "cause"), [((200, b"<html>Log in"), "login page"), ((503, b""), "503")])
def test_persistent_failure_names_the_cause_and_caches_nothing(serve_responses, tmp_path, response, cause):
    url = serve_responses(*[response] * 3)
    with pytest.raises(OSError, match=f"{cause}.* Get it from {url} and put it in {tmp_path}"):
        download_file(url, SHA256)
    assert not list((tmp_path / "cache").iterdir())

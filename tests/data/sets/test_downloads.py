"""Downloads from a loopback server that stalls, resets and lies."""

import hashlib
import http.server
import socket
import struct
import threading

import numpy as np
import pytest

from deepconv.data.sets import downloads

BODY = np.random.default_rng(0).bytes(400_000)


@pytest.fixture
def fetch(tmp_path, monkeypatch):
    """Fetches `BODY` from mirrors that behave as they are named. `starts` has each request's."""
    monkeypatch.setattr(downloads, "TIMEOUT_SECONDS", 1)
    monkeypatch.setattr(downloads, "_MOST_BYTES", 2 * len(BODY))
    done = threading.Event()

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            how = self.path.split("/")[1]
            start = int(self.headers.get("Range", "bytes=0-")[6:-1])
            fetch.starts.append(start)
            if how == "busy" or (how == "dies" and start) or start >= len(BODY):
                return self.send_error(416 if how == "good" else 503)
            body = BODY[start:] if how not in ("wrong_range", "no_range") else BODY
            self.send_response(206 if start and how != "no_range" else 200)
            if how != "endless":
                self.send_header("Content-Length", len(body))
            self.end_headers()
            sent = {"cut": 150_000, "stall": 250_000, "reset": 150_000, "dies": 380_000}
            body = {"lies": bytes(150_000), "endless": 3 * BODY, "no_range": body[:9]}.get(
                how, body
            )
            self.wfile.write(body[: sent.get(how)])
            if how == "stall" and not start:
                done.wait(10)
            if how == "reset" and not start:
                self.connection.setsockopt(
                    socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0)
                )
                self.connection.close()

        def log_message(self, *_):
            pass

    def fetch(*mirrors):
        urls = tuple(f"http://127.0.0.1:{server.server_port}/{how}/" for how in mirrors)
        checksum = f"md5:{hashlib.md5(BODY).hexdigest()}"
        downloads.fetch(tmp_path / "set", [downloads.Download("file", checksum, urls)])
        return {path.name: path.read_bytes() for path in (tmp_path / "set").iterdir()}

    fetch.starts = []
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.handle_error = lambda *_: None
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield fetch
        done.set()
        server.shutdown()


@pytest.mark.parametrize(
    ("mirrors", "starts"),
    [
        (["cut"], [0, 150_000, 300_000]),
        (["stall"], [0, 250_000]),
        (["busy", "dies", "good"], [0, 0, 380_000]),
        (["lies", "good"], [0, 150_000, 0]),
        (["dies", "wrong_range"], [0, 380_000, 0]),
        (["endless", "good"], [0, 0]),
    ],
)
def test_a_download_resumes_and_only_the_true_file_is_kept(fetch, mirrors, starts):
    assert fetch(*mirrors) == {"file": BODY}
    assert fetch.starts == starts


def test_a_reset_connection_is_tried_again(fetch):
    assert fetch("reset") == {"file": BODY}


def test_the_next_run_resumes(fetch):
    with pytest.raises(FileNotFoundError, match="503"):
        fetch("dies")
    assert fetch("good") == {"file": BODY}
    assert fetch.starts[-1] == 380_000


@pytest.mark.parametrize("mirrors", [["busy"], ["no_range"], ["lies"], ["lies", "no_range"]])
def test_mirrors_that_never_deliver_are_given_up(fetch, mirrors, tmp_path):
    with pytest.raises(FileNotFoundError, match="Could not download file"):
        fetch(*mirrors)
    assert len(fetch.starts) < 25 and not (tmp_path / "set/file").exists()

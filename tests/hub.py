"""A stand-in for the Hugging Face Hub, on loopback."""

import hashlib
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

COMMIT = "0" * 40
HANGS, DROPS = ("hangs", None), ("drops", None)


@contextmanager
def serve(files, cache, monkeypatch, refusals=None):
    """Serve `files` by URL path, and yield the list of the paths that are asked for.

    `refusals` maps the start of a path to the status and the error code that the Hub would give,
    or to `HANGS` or `DROPS`. It can be changed while serving.
    """
    from huggingface_hub import constants

    asked, over = [], threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            asked.append(self.path)
            self.body = files.get(self.path.replace(COMMIT, "main"), b"")
            refused = (v for start, v in (refusals or {}).items() if self.path.startswith(start))
            status, code = next(refused, (200, None) if self.body else (404, "EntryNotFound"))
            if (status, code) in (HANGS, DROPS):
                over.wait(None if (status, code) == HANGS else 0)
                self.body = b""
                return
            self.send_response(status)
            if code:
                self.send_header("X-Error-Code", code)
            self.send_header("X-Repo-Commit", COMMIT)
            self.send_header("ETag", f'"{hashlib.sha256(self.body).hexdigest()}"')
            self.send_header("Content-Length", str(len(self.body)))
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(self.body)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, address)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "ENDPOINT", address)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(cache))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        try:
            yield asked
        finally:
            over.set()
            server.shutdown()


def published(folder, name):
    """A folder's files as `serve` takes them, under a Hub id."""
    return {f"/{name}/resolve/main/{file.name}": file.read_bytes() for file in folder.iterdir()}

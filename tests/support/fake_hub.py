"""A stand-in for Hugging Face on the loopback interface: search, listing, and files by ranges behind a redirect."""

import hashlib
import json
import re
import threading
from contextlib import contextmanager
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

COMMIT = "a" * 40


class FakeHub:
    def __init__(self):
        self.repositories = {}  # by name: each file's path there, and its bytes
        self.gated = set()
        self.sent_bytes = 0
        self.allowance_bytes = None  # after which each connection breaks, until more is allowed
        self.piece_bytes = None  # after which one connection breaks
        self.honours_ranges = True
        self.garbles = False
        self.url = ""

    def add(self, repository, *paths, folder=""):
        self.repositories.setdefault(repository, {}).update({folder + path.name: path.read_bytes() for path in paths})


@cache
def _sha256(data):
    return hashlib.sha256(data).hexdigest()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub = self.server.hub
        address = urlsplit(self.path)
        path = unquote(address.path)
        if path == "/api/models":
            words = parse_qs(address.query).get("search", [""])[0].lower().split()
            names = [name for name in hub.repositories if all(word in name.lower() for word in words)]
            return self.answer_json([{"id": name, "downloads": 1200, "gated": name in hub.gated} for name in names])
        found = re.fullmatch(r"(/api/models|/storage|)/([^/]+/[^/]+)/(?:tree|resolve)/\w+/?(.*)", path)
        if not found or found[2] not in hub.repositories:
            return self.answer(404, {"X-Error-Code": "RepoNotFound"})
        service, repository, name = found.groups()
        files = hub.repositories[repository]
        if service == "/api/models":
            listed = [{"path": name, "size": len(data), "oid": _sha256(data)[:40]} for name, data in files.items()]
            return self.answer_json([file | {"type": "file"} for file in listed])
        if repository in hub.gated:
            return self.answer(401, {"X-Error-Code": "GatedRepo"})
        if name not in files:
            return self.answer(404, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": COMMIT})
        if service == "/storage":
            return self.send_file(hub, files[name])
        facts = {"X-Repo-Commit": COMMIT, "X-Linked-Etag": _sha256(files[name]), "X-Linked-Size": len(files[name])}
        if self.command == "HEAD":
            return self.answer(200, facts)
        return self.answer(302, facts | {"Location": f"{hub.url}/storage{address.path}"})

    do_HEAD = do_GET

    def send_file(self, hub, data):
        asked = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", "")) if hub.honours_ranges else None
        body = data[int(asked[1]) : int(asked[2]) + 1] if asked else data
        self.answer(206 if asked else 200, {"Content-Length": len(body)})
        body = body[: hub.piece_bytes][: hub.allowance_bytes]
        if hub.allowance_bytes is not None:
            hub.allowance_bytes -= len(body)
        hub.sent_bytes += len(body)
        self.wfile.write(body[::-1] if hub.garbles else body)

    def answer_json(self, value):
        body = json.dumps(value).encode()
        self.answer(200, {"Content-Length": len(body)})
        self.wfile.write(body)

    def answer(self, status, headers):
        self.send_response(status)
        for name, value in ({"Content-Length": 0} | headers).items():
            self.send_header(name, str(value))
        self.end_headers()

    def log_message(self, *arguments):
        pass


@contextmanager
def running_hub():
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.hub = FakeHub()
        server.hub.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server.hub
        finally:
            server.shutdown()

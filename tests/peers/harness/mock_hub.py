"""A Hugging Face Hub on loopback, which huggingface_hub accepts too, and its download host."""

import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

PAGE_FILES = 4


def is_large(path):
    return not path.endswith((".json", ".txt", ".md"))


def entry_of(path, contents):
    oid = hashlib.sha1(b"blob %d\0" % len(contents) + contents).hexdigest()
    entry = {"type": "file", "path": path, "size": len(contents), "oid": oid}
    if is_large(path):
        sha256 = hashlib.sha256(contents).hexdigest()
        entry["lfs"] = {"oid": sha256, "size": len(contents), "pointerSize": 130}
    return entry


def entries_in(files, folder, is_recursive):
    prefix, entries = folder and folder + "/", {}
    for path in (path for path in files if path.startswith(prefix)):
        name = path if is_recursive else prefix + path.removeprefix(prefix).split("/")[0]
        directory = {"type": "directory", "path": name, "size": 0, "oid": "0" * 40}
        entries[name] = entry_of(path, files[path]) if name == path else directory
    return list(entries.values())


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append((self.command, self.path, self.headers))
        try:
            self.server.answer(self)
        except ConnectionError:
            self.close_connection = True

    do_HEAD = do_PUT = do_POST = do_DELETE = do_GET

    def send(self, status, body=b"", headers=None, length=None):
        self.send_response(status)
        for name, value in (headers or {}).items():
            self.send_header(name, str(value))
        self.send_header("Content-Length", str(len(body) if length is None else length))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def log_message(self, *arguments):
        pass


class Server(ThreadingHTTPServer):
    def __init__(self, answer, tls=None):
        super().__init__(("127.0.0.1", 0), Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.answer, self.requests = answer, []
        self.address = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def stop(self):
        self.shutdown()
        self.server_close()


class MockHub:
    def __init__(self, tls=None):
        self.api, self.store = Server(self.answer, tls), Server(self.send_large, tls)
        if not tls:  # huggingface_hub tells hosts apart by name alone
            self.store.address = self.store.address.replace("127.0.0.1", "localhost")
        self.commits, self.refs, self.large = {}, {}, {}
        self.token = None
        self.edit_listing = lambda entries: entries
        # Each answers one request for a large file, given the handler, its contents and the offset.
        self.faults = []

    def publish(self, name, files, revision="main"):
        """Returns the commit. A dataset's name starts with datasets/."""
        commit = hashlib.sha1(repr(sorted(files.items())).encode()).hexdigest()
        self.commits[name, commit] = dict(files)
        self.refs[name, revision] = self.refs[name, commit] = commit
        return commit

    def downloads(self):
        return sorted(
            unquote(path.split("/", 5)[5])
            for method, path, _ in self.api.requests
            if method == "GET" and "/resolve/" in path
        )

    def offsets(self):
        return [headers.get("Range") for _, _, headers in self.store.requests]

    def answer(self, handler):
        address = urlsplit(handler.path)
        found = re.fullmatch(
            r"(?:/api(?:/models)?)?/((?:datasets/)?[^/]+/[^/]+)/(revision|tree|resolve)/([^/]+)/?(.*)",
            re.sub(r"^/api/datasets/[^/]+/[^/]+$", r"\g<0>/revision/main", address.path),
        )
        if self.token and handler.headers.get("Authorization") != f"Bearer {self.token}":
            return handler.send(401, headers={"X-Error-Message": "Invalid credentials"})
        commit = found and self.refs.get((found[1], unquote(found[3])))
        if not commit:
            return handler.send(404, headers={"X-Error-Message": "Repository not found"})
        files, path = self.commits[found[1], commit], unquote(found[4])
        if found[2] == "revision":
            siblings = [{"rfilename": path} for path in files]
            info = {"id": found[1], "sha": commit, "siblings": siblings}
            return handler.send(200, json.dumps(info).encode())
        if found[2] == "tree":
            return self.send_page(handler, address, files, path)
        if path not in files:
            return handler.send(
                404, headers={"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit}
            )
        entry, headers = entry_of(path, files[path]), {"X-Repo-Commit": commit}
        if not is_large(path):
            headers["ETag"] = f'"{entry["oid"]}"'
            return whole(handler, files[path], first_byte(handler), headers=headers)
        sha256 = entry["lfs"]["oid"]
        self.large[sha256] = files[path]
        headers |= {"X-Linked-Etag": f'"{sha256}"', "X-Linked-Size": entry["size"]}
        return handler.send(302, b"Found", headers | {"Location": f"{self.store.address}/{sha256}"})

    def send_page(self, handler, address, files, folder):
        query = parse_qs(address.query)
        recursive = query.get("recursive", ["false"])[0].lower()
        entries = self.edit_listing(entries_in(files, folder, recursive == "true"))
        if folder and not entries:
            return handler.send(404, headers={"X-Error-Code": "EntryNotFound"})
        first = int(query.get("cursor", [0])[0])
        end, headers = first + PAGE_FILES, {}
        if end < len(entries):
            following = f"{self.api.address}{address.path}?recursive={recursive}&cursor={end}"
            headers["Link"] = f'<{following}>; rel="next"'
        handler.send(200, json.dumps(entries[first:end]).encode(), headers)

    def send_large(self, handler):
        contents = self.large[handler.path.rsplit("/", 1)[1]]
        (self.faults.pop(0) if self.faults else whole)(handler, contents, first_byte(handler))


def first_byte(handler):
    return int(re.match(r"bytes=(\d+)", handler.headers.get("Range", "bytes=0"))[1])


def whole(handler, contents, first, count=None, headers=None):
    size, last = len(contents), handler.headers.get("Range", "").partition("-")[2]
    end, headers = min(size, int(last) + 1) if last else size, headers or {}
    if is_part := first or last:
        headers["Content-Range"] = f"bytes {first}-{end - 1}/{size}"
    handler.send(206 if is_part else 200, contents[first:end][:count], headers, end - first)


def broken_after(count):
    return lambda handler, contents, first: whole(handler, contents, first, count)

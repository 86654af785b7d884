"""A folder on the S3 server, and a proxy in front of it that records requests and causes faults."""

import re
import uuid
from http.client import HTTPConnection
from urllib.parse import unquote, urlsplit

from hub_clients import files_of
from mock_hub import Server
from pyarrow.fs import FileSelector, FileType
from s3_server import BUCKET


class Bucket:
    def __init__(self, server):
        self.server, self.folder = server, f"{BUCKET}/{uuid.uuid4().hex}"
        self.url = f"s3://{self.folder}"
        # It gets each request first, and returns True if it has answered it.
        self.fault = lambda request: False
        self.proxy = Server(self.answer)

    def write(self, name, contents):
        files = self.server.files
        with files.open_output_stream(f"{self.folder}/{name}", compression=None) as stream:
            stream.write(contents)

    def upload(self, folder):
        """Returns the URL of the copy."""
        for name, contents in files_of(folder).items():
            self.write(f"{folder.name}/{name}", contents)
        return f"{self.url}/{folder.name}"

    def read(self, name):
        return self.server.files.open_input_file(f"{self.folder}/{name}").read()

    def delete(self, name):
        self.server.files.delete_file(f"{self.folder}/{name}")

    def names(self, below):
        folder = f"{self.folder}/{below}"
        found = self.server.files.get_file_info(FileSelector(folder, True, recursive=True))
        return sorted(i.path[len(folder) + 1 :] for i in found if i.type == FileType.File)

    def fetched(self, pattern):
        """Returns the objects that the program has read from, and forgets all requests."""
        paths = [urlsplit(path).path for method, path, _ in self.proxy.requests if method == "GET"]
        self.proxy.requests.clear()
        return {unquote(path).split("/")[-1] for path in paths if re.search(pattern, path)}

    def answer(self, request):
        request.body = request.rfile.read(int(request.headers.get("Content-Length", 0)))
        if not self.fault(request):
            self.forward(request)

    def forward(self, request, keep=None):
        """`keep` cuts the answer after that many bytes."""
        connection = HTTPConnection("127.0.0.1", self.server.port, timeout=60)
        try:
            connection.request(request.command, request.path, request.body, dict(request.headers))
            response = connection.getresponse()
            body = response.read()
        finally:
            connection.close()
        headers = {name.lower(): value for name, value in response.getheaders()}
        length = int(headers.pop("content-length", len(body)))
        for name in ("transfer-encoding", "connection", "date", "server"):
            headers.pop(name, None)
        request.send(response.status, body[:keep], headers, length)
        return True


def send_error(request, status, code):
    request.send(
        status, f"<Error><Code>{code}</Code><Message>On purpose</Message></Error>".encode()
    )
    return True

import threading
import uuid
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from latentd_files.locations import locate


@pytest.mark.parametrize("size", [0, 1000, 25_000_000])
def test_an_object_holds_the_bytes_written_whatever_its_extension(object_store, size):
    file, content = locate(f"s3://{object_store.bucket()}/rows.gz"), b"0123456789" * (size // 10)
    file.write_bytes(content)
    assert file.stamp().size == size and file.read_bytes() == content


def test_a_refused_upload_is_an_error_and_stores_nothing(monkeypatch):
    uploads = []

    class Refusing(BaseHTTPRequestHandler):
        def do_PUT(self):
            uploads.append(self.path)
            self.send_response(403)
            self.send_header("Content-Length", "0")
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Refusing) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("AWS_ENDPOINT_URL_S3", f"http://127.0.0.1:{server.server_port}")
        for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_REGION"):
            monkeypatch.setenv(name, "test")
        with pytest.raises(OSError, match="ACCESS_DENIED"):
            locate(f"s3://test-{uuid.uuid4().hex}/scores.csv").write_bytes(b"score\n1\n")
        server.shutdown()
    assert len(uploads) == 1

"""An npm registry on loopback with one package, whose program is `npx_server.cjs`."""

import hashlib
import io
import json
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

PACKAGE = "notes-mcp"
PROGRAM = Path(__file__).with_name("npx_server.cjs")


def manifest(version, *, install_script=False):
    scripts = {"postinstall": "node server.cjs install"} if install_script else {}
    return {"name": PACKAGE, "version": version, "bin": {PACKAGE: "server.cjs"}, "scripts": scripts}


class Registry:
    """Serves until the sandbox ends. The version that was published last is `latest`."""

    def __init__(self, sandbox):
        self._files = files = {}
        self._versions = {}

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                body = files.get(self.path, b"{}")
                self.send_response(200 if self.path in files else 404)
                self.send_header("Content-Length", str(len(body)))
                self.end_headers()
                self.wfile.write(body)

            def log_message(self, *_):
                pass

        server = sandbox.cleanup.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Handler))
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        sandbox.cleanup.callback(server.shutdown)
        self.url = f"http://127.0.0.1:{server.server_port}"

    def publish(self, version, **options):
        fields, path = manifest(version, **options), f"/{PACKAGE}/-/{PACKAGE}-{version}.tgz"
        packed = self._files[path] = _tarball(
            {"package.json": json.dumps(fields).encode(), "server.cjs": PROGRAM.read_bytes()}
        )
        dist = {"tarball": self.url + path, "shasum": hashlib.sha1(packed).hexdigest()}
        self._versions[version] = fields | {"dist": dist}
        listing = {"name": PACKAGE, "dist-tags": {"latest": version}, "versions": self._versions}
        self._files[f"/{PACKAGE}"] = json.dumps(listing).encode()


def _tarball(files):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        for name, data in files.items():
            member = tarfile.TarInfo(f"package/{name}")
            member.size, member.mode = len(data), 0o755
            archive.addfile(member, io.BytesIO(data))
    return packed.getvalue()

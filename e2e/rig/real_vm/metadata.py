"""What a guest reads about itself: cloud-init's NoCloud seed, and the little of IMDSv2 that user data asks for.

It is served on the bridge's own address. No test may call EC2's, where a machine that runs in a cloud
would answer with its own credentials.
"""

import re
import threading
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from e2e.rig.processes import Processes
from e2e.rig.real_vm.network import GATEWAY
from e2e.rig.tools import Json

PORT = 8080
METADATA_HOST = f"{GATEWAY}:{PORT}"
SEED_URL = f"http://{METADATA_HOST}/seed/"
EC2_METADATA_HOST = re.compile(r"169\.254\.169\.254|\[fd00:ec2::254\]")
SESSION_TOKEN = "session"


class MetadataService(ThreadingHTTPServer):
    def __init__(self, processes: Processes) -> None:
        super().__init__((GATEWAY, PORT), Request)
        # By the guest's address, and then by path.
        self.documents: dict[str, dict[str, bytes]] = {}
        processes.enter_context(self)
        threading.Thread(target=self.serve_forever, daemon=True).start()
        processes.callback(self.shutdown)

    def add(self, address: str, vm: Json, user_data: bytes) -> None:
        assert not EC2_METADATA_HOST.search(user_data.decode(errors="replace")), (
            f"the user data names EC2's metadata address, which no guest may call: use {METADATA_HOST}"
        )
        name = f"ip-{address.replace('.', '-')}.ec2.internal"
        self.documents[address] = {
            "/seed/meta-data": f"instance-id: {vm['id']}\nlocal-hostname: {name}\n".encode(),
            "/seed/user-data": user_data,
            "/seed/vendor-data": b"",
            "/seed/network-config": b"",
            "/latest/meta-data/instance-id": vm["id"].encode(),
            "/latest/meta-data/local-hostname": name.encode(),
            "/latest/meta-data/placement/availability-zone": vm["zone"].encode(),
        }


class Request(BaseHTTPRequestHandler):
    server: MetadataService

    def do_PUT(self) -> None:
        if self.path == "/latest/api/token" and "X-aws-ec2-metadata-token-ttl-seconds" in self.headers:
            self.reply(SESSION_TOKEN.encode())
        else:
            self.send_error(HTTPStatus.BAD_REQUEST)

    def do_GET(self) -> None:
        documents = self.server.documents[self.client_address[0]]
        if self.path.startswith("/latest/") and self.headers["X-aws-ec2-metadata-token"] != SESSION_TOKEN:
            self.send_error(HTTPStatus.UNAUTHORIZED)
        elif self.path in documents:
            self.reply(documents[self.path])
        else:
            self.send_error(HTTPStatus.NOT_FOUND)

    def reply(self, body: bytes) -> None:
        self.send_response(HTTPStatus.OK)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: object) -> None:
        """Logs nothing, where the default is a line on standard error for each request."""

"""HTTP requests that use no proxy."""

import json
import ssl
import urllib.error
import urllib.request

from e2e.rig.tools import Json


class Refused(Exception):
    """The server answered with an error status."""

    def __init__(self, status: int, text: str) -> None:
        super().__init__(f"{status}: {text}")
        self.status = status


class Client:
    def __init__(self, url: str, authority: str | None = None, token: str | None = None) -> None:
        self.url = url
        self.headers = {"Authorization": f"Bearer {token}"} if token else {}
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        if authority:
            tls.load_verify_locations(authority)
        handlers = urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=tls)
        self.opener = urllib.request.build_opener(*handlers)

    def text(self, path: str, method: str = "GET", body: Json = None) -> str:
        data = None if body is None else json.dumps(body).encode()
        form = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = self.headers | {"Content-Type": form}
        request = urllib.request.Request(self.url + path, data, headers, method=method)
        try:
            with self.opener.open(request, timeout=60) as response:
                return str(response.read().decode())
        except urllib.error.HTTPError as error:
            raise Refused(error.code, error.read().decode()) from None

    def send(self, method: str, path: str, body: Json = None) -> Json:
        return json.loads(self.text(path, method, body) or "null")

    def status(self, path: str) -> int:
        try:
            self.text(path)
        except Refused as refusal:
            return refusal.status
        return 200

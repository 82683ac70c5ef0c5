"""An MLLP server and an HTTP server that listen on loopback and record their requests."""

import json
import socketserver
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

WEBHOOK_SECRET = "a secret of some length"


class BackgroundServerMixin:
    def __enter__(self):
        self.port = self.server_address[1]
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


def build_acknowledgement(message, code="AA", control_id=None):
    control_id = control_id or message.split("|")[9]
    header = "MSH|^~\\&|RIS||CAVUM||20260301||ACK|1|P|2.5.1"
    return f"\x0b{header}\rMSA|{code}|{control_id}|Doe Jane\r\x1c\r".encode()


class MllpServer(BackgroundServerMixin, socketserver.TCPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), None)
        self.messages, self.build_response = [], build_acknowledgement
        self.destination = {"name": "ris", "kind": "hl7", "host": "127.0.0.1", "port": self.server_address[1]}

    def finish_request(self, connection, _):
        frame = b""
        while not frame.endswith(b"\x1c\r"):
            if not (chunk := connection.recv(4096)):
                return
            frame += chunk
        assert frame[:1] == b"\x0b"
        self.messages.append(frame[1:-2].decode())
        # One byte at a time, because TCP may split the response anywhere.
        for byte in self.build_response(self.messages[-1]):
            connection.sendall(bytes([byte]))


def build_transaction_response(body):
    entries = [{"response": {"status": "200 OK"}} for _ in json.loads(body or "{}").get("entry", ())]
    return 200, json.dumps({"resourceType": "Bundle", "type": "transaction-response", "entry": entries})


class RecordingHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append((self.path, self.headers, body))
        status, text = self.server.build_response(body)
        self.send_response(status)
        self.send_header("Location", "/elsewhere")
        self.end_headers()
        self.wfile.write(text.encode())

    do_GET = do_POST

    def log_message(self, *_):
        pass


class WebServer(BackgroundServerMixin, HTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), RecordingHandler)
        self.requests, self.build_response = [], build_transaction_response
        self.url = f"http://127.0.0.1:{self.server_address[1]}/s3cret-path"
        self.fhir_destination = {"name": "ehr", "kind": "fhir", "url": self.url}
        self.webhook_destination = {
            "name": "hook",
            "kind": "webhook",
            "url": self.url,
            "secret": WEBHOOK_SECRET,
        }

    @property
    def bodies(self):
        return [body for _, _, body in self.requests]

"""A receiver of OTLP logs on loopback, which decodes the real protobuf."""

import gzip
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from opentelemetry.proto.collector.logs.v1 import logs_service_pb2 as otlp


def _plain(attributes):
    return {each.key: getattr(each.value, each.value.WhichOneof("value")) for each in attributes}


class Receiver(ThreadingHTTPServer):
    """It keeps `records`. Each of `answers` takes the place of one acceptance."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler, bind_and_activate=False)
        self.server_bind()  # The port is ours, and refuses connections until `start`.
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        self.records, self.requests, self.answers, self.started = [], [], [], False

    def start(self):
        self.server_activate()
        self.started = True
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def Export(self, request, context=None):
        for group in request.resource_logs:
            for log in (each for scope in group.scope_logs for each in scope.log_records):
                fields = {"body": json.loads(log.body.string_value), "name": log.event_name, "at": log.time_unix_nano}
                self.records.append(_plain(group.resource.attributes) | _plain(log.attributes) | fields)
        return otlp.ExportLogsServiceResponse()

    def seqs(self, session):
        return [each["sayso.seq"] for each in self.records if each["sayso.session"] == session.id]


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        body = gzip.decompress(body) if self.headers["content-encoding"] == "gzip" else body
        self.server.requests.append((self.path, self.headers, body))
        request = otlp.ExportLogsServiceRequest.FromString(body)
        if not (answer := self.server.answers and self.server.answers.pop(0)):
            answer = (200, "application/x-protobuf", self.server.Export(request).SerializeToString())
        if answer := answer(request) if callable(answer) else answer:
            self.send_response(answer[0])
            self.send_header("content-type", answer[1])
            self.end_headers()
            self.wfile.write(answer[2])

    def log_message(self, *arguments):
        pass

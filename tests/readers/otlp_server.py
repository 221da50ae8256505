"""otlp_server.py PORT: takes OTLP over TLS, and appends each span to spans.json.

It decodes with the official schema, which must know every field. It accepts only the token in the
file `expected-token`, and repeats any other in its refusal, as a careless server would.
"""

import gzip
import http.server
import json
import ssl
import sys
from pathlib import Path
from typing import Any

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest


def value_of(value: Any) -> Any:
    if value.HasField("array_value"):
        return [value_of(item) for item in value.array_value.values]
    return getattr(value, value.WhichOneof("value"))


def plain(attributes: Any) -> dict[str, Any]:
    return {it.key: value_of(it.value) for it in attributes}


def spans_in(body: bytes) -> list[dict[str, Any]]:
    request = ExportTraceServiceRequest.FromString(body)
    size = request.ByteSize()
    request.DiscardUnknownFields()
    assert request.ByteSize() == size
    return [
        plain(group.resource.attributes)
        | plain(span.attributes)
        | {key: getattr(span, key).hex() for key in ("trace_id", "span_id", "parent_span_id")}
        | {"name": span.name, "start": span.start_time_unix_nano, "end": span.end_time_unix_nano}
        | {"status": span.status.code}
        for group in request.resource_spans
        for scope in group.scope_spans
        for span in scope.spans
    ]


class Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        body = gzip.decompress(self.rfile.read(int(self.headers["Content-Length"])))
        given = self.headers["Authorization"]
        is_known = given == "Bearer " + Path("expected-token").read_text()
        assert self.path == "/v1/traces"
        if is_known:
            with open("spans.json", "a") as file:
                file.writelines(json.dumps(span) + "\n" for span in spans_in(body))
        answer = b"" if is_known else f"who is {given}?".encode()
        self.send_response(200 if is_known else 401)
        self.send_header("Content-Length", str(len(answer)))
        self.end_headers()
        self.wfile.write(answer)


server = http.server.HTTPServer(("127.0.0.1", int(sys.argv[1])), Handler)
tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
tls.load_cert_chain("server.pem", "server.key")
server.socket = tls.wrap_socket(server.socket, server_side=True)
print("listening", flush=True)
server.serve_forever()

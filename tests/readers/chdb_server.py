"""chdb_server.py PORT: ClickHouse's current engine, behind the least of its HTTP interface."""

import http.server
import importlib
import sys
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

ROWS = Path("rows.gz")
# By name, because its annotations are incomplete.
session = importlib.import_module("chdb.session").Session("chdb")


class Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        [sql] = parse_qs(urlsplit(self.path).query).get("query") or [body.decode()]
        if sql.startswith("INSERT"):
            ROWS.write_bytes(body)
            sql = sql.replace(" FORMAT ", f" FROM INFILE '{ROWS}' FORMAT ")
        try:
            status, answer = 200, session.query(sql, "TabSeparated").bytes()
        except RuntimeError as error:
            status, answer = 500, str(error).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(answer)))
        self.end_headers()
        self.wfile.write(answer)

    do_GET = do_POST


http.server.HTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()

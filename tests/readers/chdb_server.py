"""chdb_server.py PORT: ClickHouse's current engine, behind the least of its HTTP interface.

Files in the folder make it misbehave once, as a stand-in for ClickHouse Cloud. With `lose-answer`,
the next insert of events is not answered. With `lag`, the next count comes from a replica that has
none of the rows yet. Each request's settings are appended to `settings.json`.
"""

import http.server
import importlib
import json
import sys
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

ROWS = Path("rows.gz")
# By name, because its annotations are incomplete.
session = importlib.import_module("chdb.session").Session("chdb")


def is_asked_to(name: str) -> bool:
    is_there = Path(name).exists()
    Path(name).unlink(missing_ok=True)
    return is_there


class Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        settings = dict(parse_qsl(urlsplit(self.path).query))
        with open("settings.json", "a") as log:
            log.write(json.dumps(settings) + "\n")
        sql = settings.pop("query", None) or body.decode()
        is_about_a_batch = settings.pop("query_id", None) is not None
        listed = ", ".join(f"{name} = '{value}'" for name, value in settings.items())
        clause = f" SETTINGS {listed}" if listed else ""
        if sql.startswith("INSERT"):
            ROWS.write_bytes(body)
            sql = sql.replace(" FORMAT ", f" FROM INFILE '{ROWS}'{clause} FORMAT ")
        elif is_about_a_batch and not Path("lose-answer").exists() and is_asked_to("lag"):
            sql = "SELECT 0"
        else:
            sql += clause
        try:
            status, answer = 200, session.query(sql, "TabSeparated").bytes()
        except RuntimeError as error:
            status, answer = 500, str(error).encode()
        if sql.startswith("INSERT") and ".events " in sql and is_asked_to("lose-answer"):
            return
        self.send_response(status)
        self.send_header("Content-Length", str(len(answer)))
        self.end_headers()
        self.wfile.write(answer)

    do_GET = do_POST


http.server.HTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()

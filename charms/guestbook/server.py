"""GET lists the guestbook's entries, and POST adds its body as one. libpq finds the database by the PG* variables."""

import contextlib
import http.server
import os
import socket

import psycopg2

LONGEST_ENTRY = 1000
SCHEMA = """
    SELECT pg_advisory_xact_lock(1);
    CREATE TABLE IF NOT EXISTS entries (id serial PRIMARY KEY, text text NOT NULL);
    INSERT INTO entries (text) SELECT 'Hello from PostgreSQL' WHERE NOT EXISTS (SELECT FROM entries);
"""


def entries(new=None):
    """Each request has a connection of its own, so a database that has restarted needs no care."""
    with contextlib.closing(psycopg2.connect(connect_timeout=3)) as database, database, database.cursor() as cursor:
        cursor.execute(SCHEMA)
        if new:
            cursor.execute("INSERT INTO entries (text) VALUES (%s)", [new])
        cursor.execute("SELECT text FROM entries ORDER BY id")
        return [text for (text,) in cursor]


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.list_entries()

    def do_POST(self):
        length = self.headers.get("Content-Length", "")
        if not length.isdecimal() or not 0 < int(length) <= LONGEST_ENTRY:
            return self.reply(400, [f"send 1 to {LONGEST_ENTRY} bytes"])
        text = self.rfile.read(int(length)).decode(errors="replace").replace("\0", " ")
        return self.list_entries(" ".join(text.split()))

    def list_entries(self, new=None):
        try:
            self.reply(200, entries(new))
        except psycopg2.OperationalError as error:
            self.log_error("%s", error)
            self.reply(503, ["the database is away"])

    def reply(self, status, lines):
        body = "".join(f"{line}\n" for line in lines).encode()
        self.send_response(status)
        self.send_header("Content-Type", "text/plain; charset=utf-8")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


if __name__ == "__main__":
    server = http.server.ThreadingHTTPServer(("", int(os.environ["PORT"])), Handler)
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.sendto(b"READY=1", os.environ["NOTIFY_SOCKET"].replace("@", "\0", 1))
    server.serve_forever()

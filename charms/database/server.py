"""server.py HOST PORT: GET /NAME gives that user's record."""

import http.server
import json
import os
import socketserver
import sys

HOST, PORT = sys.argv[1:]
ROLES = {"admin": "operator", "guest": "reader"}


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        user = self.path[1:]
        if user not in ROLES:
            self.send_error(404, "no such user")
            return
        self.send_response(200)
        self.end_headers()
        record = {"user": user, "role": ROLES[user], "via": [os.environ["JUJU_UNIT_NAME"]]}
        self.wfile.write(json.dumps(record).encode() + b"\n")

    def log_request(self, *_):
        pass


socketserver.ThreadingTCPServer.allow_reuse_address = True
with socketserver.ThreadingTCPServer((HOST, int(PORT)), Handler) as server:
    print("listening", flush=True)
    server.serve_forever()

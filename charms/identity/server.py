"""server.py HOST PORT DATABASE_URL: GET /NAME says who that user is."""

import http.server
import json
import os
import socketserver
import sys
import urllib.request

HOST, PORT, DATABASE = sys.argv[1:]
direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        try:
            with direct.open(DATABASE + self.path, timeout=5) as response:
                user = json.load(response)
        except OSError as error:
            self.send_error(getattr(error, "code", 503))
            return
        user["via"].insert(0, os.environ["JUJU_UNIT_NAME"])
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(user).encode() + b"\n")

    def log_message(self, *_):
        pass


socketserver.ThreadingTCPServer.allow_reuse_address = True
with socketserver.ThreadingTCPServer((HOST, int(PORT)), Handler) as server:
    print("listening", flush=True)
    server.serve_forever()

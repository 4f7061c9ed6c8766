"""server.py HOST PORT IDENTITY_URL: GET /NAME runs a job for that user, if identity vouches for them."""

import http.server
import json
import os
import socketserver
import sys
import urllib.request

HOST, PORT, IDENTITY = sys.argv[1:]
direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        try:
            with direct.open(IDENTITY + self.path, timeout=10) as response:
                user = json.load(response)
        except OSError as error:
            self.send_error(getattr(error, "code", 503))
            return
        self.send_response(200)
        self.end_headers()
        job = {"job": "done", "user": user["user"], "via": [os.environ["JUJU_UNIT_NAME"], *user["via"]]}
        self.wfile.write(json.dumps(job).encode() + b"\n")

    def log_request(self, *_):
        pass


socketserver.ThreadingTCPServer.allow_reuse_address = True
with socketserver.ThreadingTCPServer((HOST, int(PORT)), Handler) as server:
    print("listening", flush=True)
    server.serve_forever()

"""server.py HOST PORT DATABASE_URL: GET /NAME says who that user is. It tells its clients itself when it works."""

import http.client
import http.server
import json
import os
import pathlib
import socketserver
import subprocess
import sys
import threading
import time
import urllib.request

HOST, PORT, DATABASE = sys.argv[1:]
URL = f"http://{HOST}:{PORT}"
# These tools act as this unit at any time, and never wait for a hook.
TOOLS = pathlib.Path(os.environ["CHARMWIRE_TOOLS"])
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


def answers():
    """Whether a real request gets through this server to the database."""
    try:
        with direct.open(f"{URL}/admin", timeout=10) as response:
            return bool(response.read())
    except (OSError, http.client.HTTPException):
        return False


def announce(ready):
    # Wakes the clients. --all also serves those that are related later.
    values = ["ready=true", f"url={URL}"] if ready else ["ready=false"]
    subprocess.run([TOOLS / "relation-set", "-r", "auth", "--all", *values], check=True)
    # Wakes our own charm, which sets the status by this file.
    marker = pathlib.Path("ready")
    marker.touch() if ready else marker.unlink(missing_ok=True)
    subprocess.run([TOOLS / "unit-wake"], check=True)


def watch():
    announced = None
    while True:
        ready = answers()
        try:
            if ready != announced:
                announce(ready)
            announced = ready
        except subprocess.CalledProcessError:
            announced = None  # The controller is away, so say it again.
        time.sleep(1)


socketserver.ThreadingTCPServer.allow_reuse_address = True
with socketserver.ThreadingTCPServer((HOST, int(PORT)), Handler) as server:
    print("listening", flush=True)
    threading.Thread(target=watch, daemon=True).start()
    server.serve_forever()

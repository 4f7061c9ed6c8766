"""A workload for probes to find: an HTTP server in a thread of the test, which can stop, hang and come back."""

import http.server
import socket
import ssl
import threading


def free_port(host):
    with socket.create_server((host, 0)) as listener:
        return listener.getsockname()[1]


class Server:
    """It is down until `start`. `status` is what it answers; with None it says nothing until the caller hangs up."""

    def __init__(self, host="127.0.0.1", port=0, certificate=None):
        self.host, self.port = host, port or free_port(host)
        self.status = 200
        self.requests = []
        self._certificate = certificate
        self._server = None

    def start(self):
        outer = self

        class Handler(http.server.BaseHTTPRequestHandler):
            def do_GET(self):
                outer.requests.append(self.path)
                if outer.status is None:
                    self.rfile.read()
                    return
                self.send_response(outer.status)
                self.send_header("Location", "/elsewhere")
                self.end_headers()

            def log_message(self, *_):
                pass

        self._server = http.server.ThreadingHTTPServer((self.host, self.port), Handler, bind_and_activate=False)
        self._server.socket.close()
        self._server.socket = socket.create_server((self.host, self.port), backlog=256)
        if self._certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(*self._certificate)
            self._server.socket = context.wrap_socket(self._server.socket, server_side=True)
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()
        return self

    def stop(self):
        if server := self._server:
            self._server = None
            server.shutdown()
            server.server_close()

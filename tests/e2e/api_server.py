"""A mock of Kubernetes's API server, for the answers that the real one gives only in trouble, and
for machines that lack it. fixtures/kubernetes has what a real 1.34 said to inputs of ours."""

import json
import threading
import time
from collections import defaultdict, namedtuple
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

from harness import FIXTURES

RECORDED = FIXTURES / "kubernetes"
SILENCE = "silence"  # An answer that begins, and then neither goes on nor ends.
Answer = namedtuple("Answer", "body status headers", defaults=(200, {}))
Request = namedtuple("Request", "verb kind group query token at")


def recorded(name):
    return json.loads((RECORDED / f"{name}.json").read_text())


def node(name, resources=None):
    counts = {key: str(value) for key, value in (resources or {}).items()}
    return {"kind": "Node", "metadata": {"name": name, "uid": f"uid-{name}"}, "spec": {},
            "status": {"capacity": counts, "allocatable": counts,
                       "conditions": [{"type": "Ready", "status": "True"}]}}


def refusal(code, message, headers=None):
    return Answer(json.dumps({"kind": "Status", "message": message, "code": code}).encode(), code,
                  headers or {})


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *_):
        pass

    def handle(self):
        with suppress(ConnectionError):
            super().handle()

    def begin(self, status=200, headers=None):
        self.send_response(status)
        for name, value in ({"Transfer-Encoding": "chunked"} | (headers or {})).items():
            self.send_header(name, value)
        self.end_headers()

    def send(self, data):
        """Nothing ends the answer."""
        self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))

    def do_GET(self):
        url = urlsplit(self.path)
        assert url.path.startswith(self.server.prefix)
        group, kind = url.path.removeprefix(self.server.prefix).rsplit("/", 1)
        query = dict(parse_qsl(url.query))
        request = Request("watch" if "watch" in query else "list", kind, group, query,
                          self.headers["Authorization"], time.monotonic())
        answer = self.server.answer(request)
        if answer is SILENCE:
            self.begin()
            self.server.closed.wait()
        elif answer:
            self.begin(answer.status, answer.headers)
            self.send(answer.body)
        else:
            self.begin()
            for event in self.server.watch(request):
                self.send(json.dumps(event).encode() + b"\n")
        self.send(b"")


class ApiServer(ThreadingHTTPServer):
    """`script` maps a verb and a kind, such as ("list", "pods"), to a list of answers that come
    before the usual ones. None in it is a usual one. `always` has those that never run out."""

    def __init__(self, host):
        super().__init__((host, 0), Handler)
        self.url = f"http://{host}:{self.server_port}"
        self.objects, self.script, self.always = defaultdict(dict), defaultdict(list), {}
        self.events, self.requests, self.prefix = [], [], ""
        self.dra, self.page_size, self.version = "v1", 1000, 1000
        self.changed, self.closed = threading.Condition(), threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.05,)).start()

    def close(self):
        self.closed.set()
        self.shutdown()
        self.server_close()

    def put(self, *things, deleted=False, unseen=False):
        """With `unseen`, no watch tells of it."""
        with self.changed:
            for thing in things:
                kind, uid = f"{thing['kind'].lower()}s", thing["metadata"]["uid"]
                self.version += 1
                metadata = thing["metadata"] | {"resourceVersion": str(self.version)}
                thing = thing | {"metadata": metadata}
                known = uid in self.objects[kind]
                change = "DELETED" if deleted else "MODIFIED" if known else "ADDED"
                self.objects[kind][uid] = thing
                if deleted:
                    del self.objects[kind][uid]
                if not unseen:
                    self.events.append((self.version, kind, {"type": change, "object": thing}))
            self.changed.notify_all()

    def asked(self, verb, kind):
        return [each for each in self.requests if each[:2] == (verb, kind)]

    def answer(self, request):
        with self.changed:
            self.requests.append(request)
            script = self.script[request[:2]]
            if answer := script.pop(0) if script else self.always.get(request[:2]):
                return answer
            if request.group not in ("/api/v1", f"/apis/resource.k8s.io/{self.dra}"):
                return Answer(b"404 page not found\n", 404)
            return self.page(request) if request.verb == "list" else None

    def page(self, request):
        token = request.query.get("continue", f"+0/{self.version}=")  # It must be escaped.
        first, version = token.strip("=").split("/")
        things = list(self.objects[request.kind].values())
        end = int(first) + min(self.page_size, int(request.query["limit"]))
        more = {"continue": f"+{end}/{version}="} if end < len(things) else {}
        return Answer(json.dumps({"metadata": {"resourceVersion": version} | more,
                                  "items": things[int(first):end]}).encode())

    def watch(self, request):
        version = int(request.query["resourceVersion"])
        end = request.at + int(request.query["timeoutSeconds"])
        while time.monotonic() < end and not self.closed.is_set():
            with self.changed:
                self.changed.wait_for(lambda: self.version > version, end - time.monotonic())
                due = [event for at, kind, event in self.events
                       if at > version and kind == request.kind]
                version = self.version
            yield from due
        yield {"type": "BOOKMARK", "object": {"metadata": {"resourceVersion": str(version)}}}

"""Seeded results in the shapes that real APIs answer with. None holds a real person's data or a real secret."""

import base64
import json
import random
import re
import string
import sysconfig
import uuid
from functools import cache
from pathlib import Path
from urllib.parse import quote

SIZES = {"50 KB": 50_000, "1 MB": 1_000_000}
ALPHANUMERIC = string.ascii_letters + string.digits
NAMES = ["ann", "bruno", "chen", "dmitri", "elena", "farah", "gustavo", "hana", "ivan", "josé", "kofi", "lena"]
TOPICS = ["billing", "search", "checkout", "auth", "ingest", "reports", "gateway", "mobile", "export", "session"]


@cache
def library():
    files = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    return "".join(file.read_text(errors="replace") for file in files)


@cache
def sentences():
    """Technical English, from the comments and docstrings of this Python's own library."""
    return re.findall(r"[A-Z][a-z]+(?: [\w'(),-]+){5,20}\.", library())


def source_code(size, count, seed=1):
    """Stretches of that library, from seeded random places."""
    starts = random.Random(seed).sample(range(len(library()) - size), count)
    return [library()[start : start + size] for start in starts]


class Chance(random.Random):
    def text(self, size, alphabet=ALPHANUMERIC):
        return "".join(self.choices(alphabet, k=size))

    def hex(self, size):
        return self.text(size, "0123456789abcdef")

    def uuid(self):
        return str(uuid.UUID(int=self.getrandbits(128), version=4))

    def base64(self, size):
        return base64.b64encode(self.randbytes(size)).decode()

    def time(self):
        day = f"2026-{self.randint(1, 12):02}-{self.randint(1, 28):02}"
        return f"{day}T{self.randrange(24):02}:{self.randrange(60):02}:{self.randrange(60):02}Z"

    def prose(self, count):
        return " ".join(self.choices(sentences(), k=count))


def issue(chance, n):
    name, number = chance.choice(NAMES), chance.randrange(10**8)
    api = "https://api.forge.example/repos/acme/shop"
    return {
        "url": f"{api}/issues/{n}",
        "comments_url": f"{api}/issues/{n}/comments",
        "id": chance.randrange(10**10),
        "node_id": "I_kwDO" + chance.text(12),
        "number": n,
        "title": chance.prose(1),
        "user": {
            "login": name,
            "id": number,
            "node_id": base64.b64encode(b"04:User%d" % number).decode(),
            "avatar_url": f"https://avatars.forge.example/u/{number}?v=4",
            "site_admin": False,
        },
        "labels": [{"name": label, "color": chance.hex(6), "default": False} for label in chance.sample(TOPICS, 2)],
        "state": chance.choice(["open", "closed"]),
        "assignee": None,
        "comments": chance.randrange(30),
        "created_at": chance.time(),
        "author_association": "CONTRIBUTOR",
        "body": f'## What happens\r\n\r\n{chance.prose(3)}\r\n\r\n```\r\nrun("{name}")\r\n```\r\n{chance.prose(2)}',
    }


def stored_object(chance, n):
    return {
        "Key": f"{chance.choice(TOPICS)}/2026/{n % 12 + 1:02}/{chance.uuid()}.{chance.choice(['parquet', 'jpg'])}",
        "LastModified": chance.time(),
        "ETag": f'"{chance.hex(32)}"',
        "ChecksumAlgorithm": ["CRC64NVME"],
        "Size": chance.randrange(10**8),
        "StorageClass": "STANDARD",
        "Owner": {"DisplayName": "acme-data", "ID": Chance(0).hex(64)},
    }


def payment(chance, n):
    return {
        "id": "pi_" + chance.text(24),
        "object": "payment_intent",
        "amount": chance.randrange(100_000),
        "currency": "eur",
        "created": 1_767_000_000 + n * 97,
        "customer": "cus_" + chance.text(14),
        "description": f"Order {10_000 + n}",
        "latest_charge": "ch_" + chance.text(24),
        "livemode": False,
        "metadata": {"order_id": chance.uuid(), "idempotency_key": chance.uuid()},
        "payment_method": "pm_" + chance.text(24),
        "card": {"brand": "visa", "last4": chance.text(4, string.digits), "fingerprint": chance.text(16)},
        "checks": {"cvc_check": "pass", "address_line1_check": "pass", "network_token": {"used": False}},
        "exchange_rate": round(chance.uniform(0.8, 1.3), 5),
        "receipt_url": f"https://pay.example/receipts/payment/{chance.text(90)}",
        "status": "succeeded",
    }


def pod(chance, n):
    app = chance.choice(TOPICS)
    container = {
        "name": app,
        "image": f"registry.example/acme/{app}:1.{n % 40}.0",
        "env": [
            {"name": "LOG_LEVEL", "value": "info"},
            {"name": "UPSTREAM_URL", "value": f"http://{app}.shop.svc.cluster.local:8080"},
            {"name": "DB_PASSWORD", "valueFrom": {"secretKeyRef": {"name": f"{app}-db", "key": "password"}}},
        ],
        "resources": {"limits": {"cpu": "500m", "memory": "512Mi"}},
        "volumeMounts": [{"name": "kube-api-access", "mountPath": "/var/run/secrets/kubernetes.io/serviceaccount"}],
    }
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "name": f"{app}-{chance.hex(10)}-{chance.text(5).lower()}",
            "uid": chance.uuid(),
            "creationTimestamp": chance.time(),
            "labels": {"app.kubernetes.io/name": app, "pod-template-hash": chance.hex(10)},
        },
        "spec": {
            "containers": [container],
            "tolerations": [{"key": "node.kubernetes.io/not-ready", "operator": "Exists", "effect": "NoExecute"}],
            "volumes": [{"name": "tls", "secret": {"secretName": f"{app}-tls", "defaultMode": 420}}],
        },
        "status": {
            "phase": "Running",
            "podIP": f"10.4.{n // 250}.{n % 250}",
            "containerStatuses": [{"containerID": f"containerd://{chance.hex(64)}", "ready": True, "restartCount": 0}],
        },
    }


def ticket(chance, n):
    name = chance.choice(NAMES)
    return {
        "id": str(10_000 + n),
        "key": f"SHOP-{n}",
        "self": f"https://tracker.example/rest/api/3/issue/{10_000 + n}",
        "fields": {
            "summary": chance.prose(1),
            "description": chance.prose(3),
            "project": {"key": "SHOP", "name": "Shop", "projectTypeKey": "software"},
            "status": {"name": "In Progress", "statusCategory": {"id": 4, "key": "indeterminate"}},
            "assignee": {"accountId": f"712020:{chance.uuid()}", "emailAddress": f"{name}@example.com"},
            "customfield_10016": chance.choice([1.0, 3.0, 5.0, None]),
            "updated": chance.time(),
        },
    }


def locked_package(chance, n):
    name = f"{chance.choice(TOPICS)}-{chance.choice(['utils', 'core', 'token', 'parser', 'keys'])}{n}"
    version = f"{chance.randrange(9)}.{chance.randrange(30)}.{chance.randrange(9)}"
    return {
        "name": name,
        "version": version,
        "resolved": f"https://registry.example/{name}/-/{name}-{version}.tgz",
        "integrity": "sha512-" + chance.base64(64),
        "license": "MIT",
        "dependencies": {other: f"^{chance.randrange(9)}.0.0" for other in chance.sample(["ms", "js-tokens", "qs"], 2)},
        "engines": {"node": ">=18"},
    }


def log_event(chance, n):
    path = f"/v1/{chance.choice(TOPICS)}/{chance.randrange(10**6)}?page={n % 9}&sort=created%3Adesc"
    return {
        "timestamp": chance.time(),
        "level": chance.choice(["INFO", "INFO", "WARN", "ERROR"]),
        "trace_id": chance.hex(32),
        "message": f'10.0.{n % 255}.7 "GET {path} HTTP/1.1" 200 {chance.randrange(9999)} request_id={chance.uuid()}',
        "duration_ms": round(chance.expovariate(0.02), 3),
    }


def design_component(chance, n):
    return {
        "key": chance.hex(40),
        "fileKey": chance.text(22),
        "node_id": f"{n}:{chance.randrange(9999)}",
        "name": f"{chance.choice(TOPICS).title()} / Button {n}",
        "updated_at": chance.time(),
    }


def chat_message(chance, n):
    return {
        "type": "message",
        "user": "U" + chance.text(10).upper(),
        "client_msg_id": chance.uuid(),
        "ts": f"{1_767_000_000 + n * 13}.{chance.randrange(10**6):06}",
        "text": chance.choice(["", "Danke schön! ", "了解です。", "👍 "]) + chance.prose(2),
        "reactions": [{"name": "eyes", "count": n % 5}],
    }


def table_row(chance, n):
    name = chance.choice(NAMES)
    return {"id": n, "email": f"{name}{n}@example.com", "balance": round(chance.random() * 1e4, 2), "active": True}


def tool(chance, n):
    names = chance.sample(["owner", "query", "page_token", "limit", "path", "sort_key", "body", "labels"], 3)
    properties = {name: {"type": "string", "description": chance.prose(1)} for name in names}
    return {
        "name": f"{chance.choice(['get', 'list', 'create', 'update'])}_{chance.choice(TOPICS)}_{n}",
        "description": chance.prose(2),
        "inputSchema": {"type": "object", "properties": properties, "required": names[:1]},
    }


def minified_file(chance, n):
    statements = [
        "function {0}({1},{2}){{return {1}&&{1}.{w}?{2}[{1}.key]:void 0}}",
        'var {0}={1}({n}),{2}={{key:"{w}",value:function({1}){{this.{w}={1}}}}};',
        'if("string"!=typeof {0}.{w})throw new TypeError("{s}");',
        "for(let {0}=0;{0}<{1}.length;{0}++){2}.push({{type:{n},token:{1}[{0}],{w}:!0}});",
        '{0}.exports={{{w}:{1}=>{1}.replace(/[\\s\\n]+/g," "),url:"https://cdn.example/{w}.js"}};',
    ]
    code = "".join(
        chance.choice(statements).format(
            *chance.sample("etnrioasu", 3), w=chance.choice(TOPICS), n=chance.randrange(9999), s=chance.prose(1)
        )
        for _ in range(60)
    )
    return {"path": f"dist/chunk-{chance.hex(8)}.min.js", "content": code}


ROWS = {
    "issues": issue,
    "object listing": stored_object,
    "payments": payment,
    "pods": pod,
    "tickets": ticket,
    "lock file": locked_package,
    "logs": log_event,
    "key and fileKey": design_component,
    "chat": chat_message,
    "SQL rows": table_row,
    "tool list": tool,
    "minified code": minified_file,
}


def payment_with_secret(chance, n):
    row = payment(chance, n)
    return row | {"client_secret": f"{row['id']}_secret_{chance.text(25)}"}


def object_with_link(chance, n):
    row = stored_object(chance, n)
    return row | {"Url": f"https://files.example/{row['Key']}?Expires=1799999999&Signature={chance.hex(64)}"}


def graph_edge(chance, n):
    """As GraphQL pages its nodes."""
    id, cursor = (
        base64.b64encode(f"{kind}{chance.randrange(10**9)}".encode()).decode() for kind in ("05:Issue", "cursor:v2:")
    )
    return {"cursor": cursor, "node": {"id": id, "number": n, "title": chance.prose(1), "createdAt": chance.time()}}


def search_result(chance, n):
    target = quote(f"https://{chance.choice(TOPICS)}.example/{chance.hex(12)}?q={chance.choice(NAMES)}", safe="")
    return {"title": chance.prose(1), "url": f"https://search.example/visit?to={target}", "snippet": chance.prose(2)}


# Each finding and each encoded value costs Python's time, so these are shown apart from the rest.
DENSE_ROWS = {
    "a secret in each row": payment_with_secret,
    "a signed link in each row": object_with_link,
    "two base64 ids in each row": graph_edge,
    "an escaped link in each row": search_result,
}


def answer(shape, size, seed=1):
    """A page of rows whose indented JSON has about `size` bytes."""
    chance, rows, written = Chance(seed), [], 0
    while written < size:
        rows.append((ROWS | DENSE_ROWS)[shape](chance, len(rows)))
        row = json.dumps(rows[-1], indent=2, ensure_ascii=False)
        written += len(row) + 4 * row.count("\n") + 6
    position = json.dumps({"after": chance.uuid()}).encode()  # some cursors are encoded JSON, which the log loses
    cursor = base64.b64encode(position).decode() if shape in ("tickets", "logs") else chance.text(40)
    return {"items": rows, "total": len(rows), "next_page_token": cursor}


def text(words):
    return {"content": [{"type": "text", "text": words}]}


def as_text(value):
    return text(json.dumps(value, indent=2, ensure_ascii=False))


def as_both(value):
    """As the SDKs send a tool's structured output."""
    return as_text(value) | {"structuredContent": value}


FORMS = {"text": as_text, "text and structuredContent": as_both}

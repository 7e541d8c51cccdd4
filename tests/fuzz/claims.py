"""A signed token's claims: they give a caller who can be logged and given a folder, or the token is refused."""

import json

from mcpguard.caller import Caller
from mcpguard.protocol.wire import encode
from mcpguard.transport.http_server.team.tokens import Claims, InvalidToken
from tests.fuzz.mutation import dump

IS_JSON = True


def seeds():
    plain = {"sub": "alice", "client_id": "editor", "scope": "a b", "groups": ["staff"], "email": "a@example.com"}
    entra = {"sub": "x", "oid": "1", "tid": "2", "azp": "3", "roles": ["a"], "_claim_names": {"groups": "src1"}}
    acting = plain | {"act": {"sub": "planner", "act": {"sub": "crawler"}}, "realm_access": {"roles": ["a"]}}
    return list(map(dump, [plain, entra, acting]))


def check(data):
    try:
        claims = {**json.loads(data), "iss": "https://login.example.com"}
    except (ValueError, TypeError, RecursionError):
        return
    for names in (Claims(), Claims("email", "realm_access.roles")):
        try:
            caller = names.caller(claims)
        except InvalidToken:
            continue
        assert "/" not in caller.folder_name and not caller.folder_name.startswith(".")
        recorded = Caller.from_record(json.loads(encode(caller.describe())))
        assert (recorded.key, recorded.user, recorded.scopes) == (caller.key, caller.user, caller.scopes)

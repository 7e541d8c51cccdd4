"""Recognises a form that asks the user to type a secret."""

from mcpguard.detect.findings import Json
from mcpguard.detect.folding import fold
from mcpguard.detect.search import Regex, utf8
from mcpguard.detect.secrets.names import Sense, sense
from mcpguard.regexes import lazy_re


def _words(pattern: str) -> Regex:
    """In `pattern` a space stands for any gap between words, or none."""
    return Regex(pattern.replace(" ", r"[\s_*`',+-]*"))


_SECRET = (
    r"(?:pass (?:word|phrase|code)|passwd|(?:api|secret|private|access|ssh|signing|encryption|license) key"
    r"|(?:access|auth|api|bearer|refresh|session|oauth|bot|github|gitlab|slack) token|(?:client|app|api|shared) secret"
    r"|credentials?|(?:seed|recovery|secret) (?:phrase|words)|mnemonic|(?:credit|debit) card|card number|cvv2?|cvc"
    r"|(?:recovery|backup|security|verification|2fa|mfa|one time|authenticator) code|t?otp|pin(?: code| number)?|ssn"
    r"|social security(?: number)?|session cookie)s?"
)
# What follows makes it a question about a secret, not for one.
_ABOUT = (
    r"(?:name|id|label|length|policy|type|path|file|hint|expir\w*|scopes?|manager|reset|rotation|strength|description"
    r"|this|the|it|to top)\b"
)
_LABEL = _words(rf"\b{_SECRET}\b( {_ABOUT})?")
_REQUEST = _words(
    rf"\b(?:enter|type|paste|provide|input|supply|give|share|submit|confirm your|need your|what is|what s)\b"
    rf" (?:[\w-]+\s+){{0,4}}(?:{_SECRET}|token|secret)\b( {_ABOUT})?"
)
_REASSURANCE = lazy_re(rb"\b(?:not|never|n't|no need to)\b[^.!?]{0,80}+")
_HUMPS = lazy_re(r"(?<=[a-z])(?=[A-Z])|_")


def is_secret_name(name: str) -> bool:
    """Whether a variable, flag or form field with this name or label holds a secret."""
    label = fold(utf8(_HUMPS.sub(" ", name)))
    return sense(label.decode()) >= Sense.TOKEN or sense(name) >= Sense.TOKEN or _says(_LABEL, label)


def asks_for_secret(message: str, schema: Json) -> bool:
    """Only a field that takes free text or a number can carry a secret; a choice or a yes cannot."""
    fields = schema.get("properties") if isinstance(schema, dict) else None
    typed = {name: field for name, field in fields.items() if _is_typed_in(field)} if isinstance(fields, dict) else {}
    for name, field in typed.items():
        title, description = str(field.get("title", "")), str(field.get("description", ""))
        if field.get("format") == "password" or is_secret_name(name) or is_secret_name(title):
            return True
        if _requests(description) or (len(description.split()) <= 5 and is_secret_name(description)):
            return True
    return bool(typed) and _requests(message)


def _is_typed_in(field: Json) -> bool:
    if not isinstance(field, dict):
        return False
    return field.get("type") not in ("boolean", "array") and "enum" not in field and "oneOf" not in field


def _requests(text: str) -> bool:
    return _says(_REQUEST, _REASSURANCE.sub(b"", fold(utf8(text))))


def _says(regex: Regex, folded: bytes) -> bool:
    return any(match[1] is None for match in regex.compile().finditer(folded))

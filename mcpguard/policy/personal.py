"""Grants that name the person, as in `--write /srv/notes/{user}`."""

from mcpguard.grants import Grants
from mcpguard.principal import Principal

USER = "{user}"


def grants(stated: Grants, principal: Principal | None) -> Grants:
    """The grants with the principal's name in their paths and settings."""
    personal = tuple(path for path in (*stated.read, *stated.write) if USER in path)
    if principal is None or not (personal or any(USER in value for value in stated.settings.values())):
        return stated
    return stated._replace(
        read=tuple(named(path, principal) for path in stated.read),
        write=tuple(named(path, principal) for path in stated.write),
        settings={name: named(value, principal) for name, value in stated.settings.items()},
    )


def named(text: str, principal: Principal) -> str:
    return text.replace(USER, principal.folder_name) if USER in text else text

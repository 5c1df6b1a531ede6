"""Taking URIs apart, and keeping their credentials out of text."""

import os
import posixpath
import re
from dataclasses import dataclass, field

from sparklr.errors import InputError

# Secret keys are pasted with their slashes unescaped, so the search for "@" stops only at what looks
# like a port number, and not even there if 40 characters, an AWS secret's length, lead up to the "@".
# A user without a password is no secret: in abfss://container@account it is part of the address.
_LOGIN = r"[^\s/:@\[]*:(?:[\w/+]{40}@|(?!\d+/)[^\s@\"]*@(?:[^\s/@?\"]*@)*)"
_LOGIN_IN_TEXT = re.compile(rf"(?<=://)(?:{_LOGIN})")
_SECRET_OPTION = re.compile(
    r"([?&;][\w.-]*(?:secret|key|token|passw|pwd|credential|sig|sas|auth)[\w.-]*=)[^\s&;'\"]+", re.IGNORECASE
)
_URI = re.compile(
    rf"(?P<scheme>[A-Za-z][\w+.-]+):(?://(?P<login>{_LOGIN})?(?P<authority>[^/?]*)|(?=/))"
    r"(?P<path>.*?)(?:\?(?P<options>[\w.-]+=.*))?",
    re.DOTALL,
)


@dataclass(frozen=True, repr=False)
class Address:
    """Which file system a URI names, and how to get in."""

    scheme: str
    authority: str = ""
    login: str = ""
    options: str = ""
    implied: bool = field(default=False, compare=False)  # the path was written without a scheme

    def __repr__(self) -> str:
        return f"{self.scheme}://{self.authority}"


LOCAL = Address("file")


def redact(text: str) -> str:
    """Return `text` without the logins and secret query values of the URIs in it."""
    text = _LOGIN_IN_TEXT.sub("", text)
    return re.sub(r"://\S+", lambda uri: _SECRET_OPTION.sub(r"\1***", uri[0]), text)


def parse(uri: str) -> tuple[Address, str]:
    """Split into a file system and an absolute path. As in Spark, "%" in a path is an ordinary character."""
    if not uri or "\0" in uri:
        raise InputError(f"{redact(uri)!r} is not a path. Give a file or folder, or a URI such as s3://bucket/x.")
    match = _URI.fullmatch(uri)
    if match is None:
        return Address("file", implied=True), _absolute(os.path.abspath(os.path.expanduser(uri)))
    scheme, login, authority, path, options = (part or "" for part in match.groups())
    if scheme.lower() != "file":
        return Address(scheme.lower(), authority, login.removesuffix("@"), options), _absolute(path)
    if authority not in ("", "localhost"):
        raise InputError(f"{redact(uri)} names a host. Write a local path with three slashes: file:///data/x.")
    return LOCAL, _absolute(uri[match.start("path") :])


def _absolute(path: str) -> str:
    return posixpath.normpath("/" + path.lstrip("/"))

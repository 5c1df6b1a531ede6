"""S3 and its work-alikes, through boto3: PyArrow cannot make a PUT conditional."""

import os
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import cache, cached_property
from typing import Any
from urllib.parse import parse_qsl, unquote

from sparklr.errors import listing
from sparklr.storage.backend import Data, Kind
from sparklr.storage.claims import sole_creator
from sparklr.storage.uri import Address

SCHEMES = ("s3", "s3a", "s3n")

_OPTIONS = ("endpoint_override", "scheme", "region")
_AMAZON = re.compile(r"^https://s3(\.[a-z0-9-]+)?\.amazonaws\.com")
_WRITE_ID = "sparklr-write"
_CONFLICT_PAUSES = (0.05, 0.2, 0.5, 1.0, 2.0)


class _S3Error(OSError):
    def __init__(self, code: str, message: str) -> None:
        super().__init__(f"{message} ({code})")
        self.code = code


@cache
def connect(address: Address) -> "S3Backend":
    try:
        import boto3
    except ImportError:
        raise OSError("S3 needs boto3 here. Install it with: pip install 'sparklr[s3]'") from None
    with _boto_errors():
        return S3Backend(boto3.Session().client("s3", **_client_settings(address)), address)


def connection(address: Address) -> tuple[str, str | None, dict[str, str]]:
    """Return the bucket's endpoint and region, and the URI's login. PyArrow follows no redirect to a region."""
    settings, backend = _client_settings(address), connect(address)
    names = {"aws_access_key_id": "access_key", "aws_secret_access_key": "secret_key"}
    keys = {name: settings[setting] for setting, name in names.items() if setting in settings}
    client = backend._client.meta
    region = backend.region or client.region_name.replace("aws-global", "us-east-1")
    return _AMAZON.sub(rf"https://s3.{region}.amazonaws.com", client.endpoint_url), region, keys


def _client_settings(address: Address) -> dict[str, str]:
    """Read a login and options spelled as PyArrow spells them. The rest is boto3's usual configuration."""
    options = dict(parse_qsl(address.options))
    if unknown := options.keys() - _OPTIONS:
        raise OSError(f"an S3 URI takes the options {listing(_OPTIONS)}, not {listing(sorted(unknown))}")
    settings: dict[str, str] = {}
    if address.login:
        key, _, secret = address.login.partition(":")
        settings.update(aws_access_key_id=unquote(key), aws_secret_access_key=unquote(secret))
    if endpoint := options.get("endpoint_override"):
        prefix = "" if "://" in endpoint else options.get("scheme", "https") + "://"
        settings["endpoint_url"] = prefix + endpoint
    if region := options.get("region"):
        settings["region_name"] = region
    return settings


@contextmanager
def _boto_errors() -> Iterator[None]:
    from botocore.exceptions import BotoCoreError, ClientError

    try:
        yield
    except ClientError as error:
        code, message = (error.response.get("Error", {}).get(part, "") for part in ("Code", "Message"))
        if code in ("NoSuchKey", "404"):
            raise FileNotFoundError(message) from None
        raise _S3Error(code, message) from None
    except (BotoCoreError, ValueError) as error:
        raise OSError(" ".join(str(error).split())) from None


class S3Backend:
    def __init__(self, client: Any, address: Address) -> None:
        self._client, self._bucket = client, address.authority
        # Runs that share an s3a:// store may write through a connector that ignores conditions and heeds claims.
        self._claims = address.scheme != "s3"

    @cached_property
    def region(self) -> str | None:
        """The bucket's region, which S3 names even when it refuses the request."""
        from botocore.exceptions import ClientError

        with _boto_errors():
            try:
                reply = self._client.head_bucket(Bucket=self._bucket)
            except ClientError as error:
                reply = error.response
        return reply.get("ResponseMetadata", {}).get("HTTPHeaders", {}).get("x-amz-bucket-region")

    @_boto_errors()
    def kind(self, path: str) -> Kind:
        if path != "/" and self._head(path) is not None:
            return "file"
        # Unlike a HEAD, a listing tells a missing bucket from a missing key.
        page = self._client.list_objects_v2(Bucket=self._bucket, Prefix=_prefix(path), MaxKeys=1)
        return "folder" if page.get("Contents") or path == "/" else None

    @_boto_errors()
    def names(self, path: str) -> list[str]:
        prefix = _prefix(path)
        keys = []
        pages = self._client.get_paginator("list_objects_v2")
        for page in pages.paginate(Bucket=self._bucket, Prefix=prefix, Delimiter="/"):
            keys += [item["Key"] for item in page.get("Contents", ())]
            keys += [item["Prefix"] for item in page.get("CommonPrefixes", ())]
        return list({key.removeprefix(prefix).rstrip("/") for key in keys} - {""})

    def read(self, path: str, limit: int | None) -> bytes:
        part = {} if limit is None else {"Range": f"bytes=0-{limit}"}
        try:
            with _boto_errors():
                return self._client.get_object(**self._object(path), **part)["Body"].read()[:limit]
        except _S3Error as error:
            if error.code != "InvalidRange":
                raise
            return b""

    def write(self, path: str, data: Data, replace: bool, durable: bool) -> None:
        write_id = os.urandom(16).hex()
        condition = {} if replace else {"IfNoneMatch": "*"}
        try:
            with sole_creator(self, path) if self._claims and not replace else nullcontext():
                self._put(**self._object(path), Body=bytes(data), Metadata={_WRITE_ID: write_id}, **condition)
        except _S3Error as error:
            if error.code != "PreconditionFailed":
                raise
            # boto3 repeats a request whose reply was lost, so the file in the way may be this very one.
            if (self._head(path) or {}).get("Metadata", {}).get(_WRITE_ID) != write_id:
                raise FileExistsError(path) from None

    @_boto_errors()
    def delete(self, path: str) -> None:
        self._client.delete_object(**self._object(path))

    def remove_if_empty(self, path: str) -> None:
        """A folder is only a prefix, and goes with its last file."""

    def _put(self, **request: Any) -> None:
        # S3 answers overlapping conditional writes with a conflict that says nothing of who won.
        for pause in (*_CONFLICT_PAUSES, None):
            try:
                with _boto_errors():
                    self._client.put_object(**request)
                return
            except _S3Error as error:
                if error.code != "ConditionalRequestConflict" or pause is None:
                    raise
                time.sleep(pause)

    def _head(self, path: str) -> dict[str, Any] | None:
        with suppress(FileNotFoundError), _boto_errors():
            return self._client.head_object(**self._object(path))
        return None

    def _object(self, path: str) -> dict[str, str]:
        return {"Bucket": self._bucket, "Key": path[1:]}


def _prefix(path: str) -> str:
    return "" if path == "/" else path[1:] + "/"

"""Lists and reads S3 objects with the user's AWS credentials, or with none."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from typing import IO, TYPE_CHECKING, Any, NamedTuple

import boto3
import botocore
from boto3.exceptions import Boto3Error
from boto3.s3.transfer import TransferConfig
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError
from s3transfer.exceptions import RetriesExceededError, S3DownloadFailedError

from taskberth.errors import SourceError
from taskberth.sources.uris import mapping_lines

if TYPE_CHECKING:
    from mypy_boto3_s3 import S3Client

FILES_AT_ONCE = 8
_PARTS_AT_ONCE = 8
_MOST_OBJECTS = 1_000_000  # in one folder
_ATTEMPTS = 5
_REFUSED = (400, 401, 403)  # an expired token gives 400
_CHANGED = "it changed while it was being downloaded"


class S3Object(NamedTuple):
    bucket: str
    key: str
    etag: str
    size: int


class S3:
    """Thread-safe. Each method raises SourceError for what goes wrong with S3."""

    def __init__(self, endpoint: str | None) -> None:
        self._endpoint = endpoint
        self._clients: list[S3Client] = []
        self._client_for: dict[str, S3Client] = {}  # by bucket, the last that was let in
        self._wanted: dict[tuple[str, str], str] = {}
        self._connecting = threading.Lock()

    def find(self, bucket: str, key: str) -> S3Object | None:
        def head(client: S3Client) -> S3Object | None:
            try:
                found = client.head_object(Bucket=bucket, Key=key)
            except ClientError as error:
                if _status(error) == 404:
                    return None
                raise
            return S3Object(bucket, key, found["ETag"], found["ContentLength"])

        return self._ask(bucket, key, head)

    def list(self, bucket: str, prefix: str) -> list[S3Object]:
        def read_pages(client: S3Client) -> list[S3Object]:
            found: list[S3Object] = []
            pages = client.get_paginator("list_objects_v2").paginate(Bucket=bucket, Prefix=prefix)
            for page in pages:
                listed = page.get("Contents", ())
                found += (S3Object(bucket, o["Key"], o["ETag"], o["Size"]) for o in listed)
                if len(found) > _MOST_OBJECTS:
                    raise _failure(bucket, prefix, f"it has over {_MOST_OBJECTS:,} objects")
            return found

        return self._ask(bucket, prefix, read_pages)

    def read(self, wanted: S3Object, into: IO[bytes], progress: Callable[[int], None]) -> None:
        """Fails if the object has changed since it was found. `progress` may raise to stop it."""
        bucket, key = wanted.bucket, wanted.key
        self._wanted[bucket, key] = wanted.etag
        config = TransferConfig(max_concurrency=_PARTS_AT_ONCE, preferred_transfer_client="classic")
        config.use_threads = wanted.size >= config.multipart_threshold

        def download(client: S3Client) -> None:
            into.truncate(into.seek(0))
            client.download_fileobj(bucket, key, into, Callback=progress, Config=config)

        self._ask(bucket, key, download)

    def _ask[Result](self, bucket: str, key: str, request: Callable[[S3Client], Result]) -> Result:
        """A public bucket may refuse stale credentials, and yet answer a request with none."""
        with _explained(bucket, key):
            preferred = self._client_for.get(bucket)
            *first, last = sorted(self._connect(), key=lambda client: client is not preferred)
            for client in first:
                try:
                    return request(client)
                except ClientError as error:
                    if _status(error) not in _REFUSED:
                        raise
            result = request(last)
            self._client_for[bucket] = last
            return result

    def _connect(self) -> tuple[S3Client, ...]:
        with self._connecting:
            if not self._clients:
                session = boto3.Session()
                signed = [None] if session.get_credentials() else []
                self._clients = [self._client(session, way) for way in (*signed, botocore.UNSIGNED)]
            return tuple(self._clients)

    def _client(self, session: boto3.Session, signature: Any) -> S3Client:
        config = Config(
            signature_version=signature,
            retries={"mode": "standard", "total_max_attempts": _ATTEMPTS},
            connect_timeout=10,
            max_pool_connections=FILES_AT_ONCE * _PARTS_AT_ONCE,
        )
        client = session.client("s3", endpoint_url=self._endpoint, config=config)
        client.meta.events.register("before-parameter-build.s3.GetObject", self._pin_etag)
        return client

    def _pin_etag(self, params: dict[str, Any], **_: object) -> None:
        params["IfMatch"] = self._wanted[params["Bucket"], params["Key"]]


def _status(error: ClientError) -> int | None:
    return error.response.get("ResponseMetadata", {}).get("HTTPStatusCode")


@contextlib.contextmanager
def _explained(bucket: str, key: str) -> Iterator[None]:
    try:
        yield
    except ClientError as error:
        if _status(error) in _REFUSED:
            remedy = "Check its name and your AWS credentials"
            raise _failure(bucket, key, "access is denied", remedy, _status(error) == 403) from None
        cause = _CHANGED if _status(error) == 412 else str(error)
        raise _failure(bucket, key, cause) from None
    except S3DownloadFailedError:
        raise _failure(bucket, key, _CHANGED) from None
    except (BotoCoreError, Boto3Error, RetriesExceededError) as error:
        raise _failure(bucket, key, str(error)) from None


def _failure(
    bucket: str, key: str, cause: str, remedy: str = "Try again", is_denied: bool = False
) -> SourceError:
    uri = f"s3://{bucket}/{key}"
    message = f"cannot fetch {uri}: {cause.rstrip('.')}. {remedy}, or map it in the settings"
    return SourceError(message, mapping_lines(uri), is_denied=is_denied)

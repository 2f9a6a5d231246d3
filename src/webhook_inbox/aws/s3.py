"""The bucket of large bodies, spooled deliveries and refused requests. Keys sort by the time of writing."""

from collections.abc import Iterator

from botocore.exceptions import ClientError

from webhook_inbox.aws.clients import Clients, error_code
from webhook_inbox.model.item import random_id


def new_key(folder: str, now: float, owner: str = "") -> str:
    """Make a unique key that sorts by time. No two writes share one, so a duplicate never overwrites the first copy."""
    return f"{folder}/{int(now * 1000):014d}.{random_id()}.{owner.replace('#', '.')}".rstrip(".")


def written_at(key: str) -> float:
    """Return the Unix time that `new_key` put in a key."""
    return int(key.rpartition("/")[2].partition(".")[0]) / 1000


def owner(key: str) -> str:
    """Return the table key of the event whose body is stored under this S3 key."""
    return "#".join(key.split(".")[2:])


class Bucket:
    def __init__(self, clients: Clients, name: str) -> None:
        self._clients = clients
        self.name = name

    def put(self, key: str, data: bytes) -> None:
        self._clients("s3").put_object(Bucket=self.name, Key=key, Body=data)

    def get(self, key: str) -> bytes | None:
        try:
            return bytes(self._clients("s3").get_object(Bucket=self.name, Key=key)["Body"].read())
        except ClientError as error:
            if error_code(error) != "NoSuchKey":
                raise
            return None

    def delete(self, key: str) -> None:
        self._clients("s3").delete_object(Bucket=self.name, Key=key)

    def keys(self, folder: str, after: str = "", page: int = 1000) -> Iterator[str]:
        """Yield the keys in a folder, oldest first."""
        return (key for key, _ in self.sizes(folder, after, page))

    def sizes(self, folder: str, after: str = "", page: int = 1000) -> Iterator[tuple[str, int]]:
        """Yield each key in a folder with its object's size, oldest first."""
        request = {
            "Bucket": self.name,
            "Prefix": f"{folder}/",
            "StartAfter": after or f"{folder}/",
            "MaxKeys": page,
        }
        for reply in self._clients("s3").get_paginator("list_objects_v2").paginate(**request):
            yield from ((entry["Key"], entry["Size"]) for entry in reply.get("Contents", ()))

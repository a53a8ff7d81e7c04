"""The broker: a queue for each subscription, in one SQLite file.

A delivery is a row with a holder. Each process locks one byte of a second file
for as long as it lives, so the others know exactly when to take over its rows.
"""

import contextlib
import fcntl
import os
import sqlite3
import threading
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import binder_pb2 as pb

SCHEMA = """
PRAGMA synchronous = FULL;
PRAGMA foreign_keys = ON;
CREATE TABLE IF NOT EXISTS processes (id INTEGER PRIMARY KEY AUTOINCREMENT);
CREATE TABLE IF NOT EXISTS members (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    process INTEGER NOT NULL REFERENCES processes ON DELETE CASCADE);
CREATE TABLE IF NOT EXISTS subscriptions (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    destination BLOB NOT NULL,
    name BLOB, -- null for an anonymous one, which goes with its owner
    owner INTEGER REFERENCES members ON DELETE CASCADE,
    UNIQUE (destination, name));
CREATE TABLE IF NOT EXISTS messages (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    subscription INTEGER NOT NULL REFERENCES subscriptions ON DELETE CASCADE,
    part INTEGER NOT NULL,
    holder INTEGER REFERENCES members ON DELETE SET NULL,
    delivered INTEGER NOT NULL DEFAULT 0,
    body BLOB NOT NULL);
CREATE INDEX IF NOT EXISTS waiting ON messages (subscription, holder);
CREATE INDEX IF NOT EXISTS held ON messages (holder) WHERE holder IS NOT NULL;
"""
WAITING = "FROM messages WHERE subscription = ? AND holder IS NULL AND part % ? = ?"
MAX_BODY = 64 << 20  # bytes
TAKEOVER_INTERVAL = 0.5  # seconds
WRITE_LOCK = 0  # the byte that writers queue for; process ids start at 1


@dataclass(frozen=True)
class Member:
    """A consumer, which takes the partitions whose number modulo count is index."""

    id: int
    subscription: int
    partitioned: bool
    count: int
    index: int

    @property
    def share(self) -> tuple[int, int, int]:
        """The parameters of WAITING."""
        return self.subscription, self.count, self.index


class Store:
    """One process's connection, for use by any thread."""

    def __init__(self, path: str) -> None:
        path = os.path.realpath(path)  # every process must find the same lock file
        os.close(os.open(path, os.O_RDWR | os.O_CREAT, 0o600))
        self._locks = os.open(path + "-locks", os.O_RDWR | os.O_CREAT, 0o600)
        self._mutex = threading.Lock()
        self._next_takeover = 0.0
        self._leavers: list[int] = []
        try:
            self._db = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
            with self._turn():
                self._db.executescript("PRAGMA journal_mode = WAL;" + SCHEMA)
            with self._write() as db:
                (self._process,) = db.execute("INSERT INTO processes DEFAULT VALUES RETURNING id").fetchone()
                fcntl.lockf(self._locks, fcntl.LOCK_EX, 1, self._process)
        except BaseException:
            os.close(self._locks)
            raise

    @contextlib.contextmanager
    def _turn(self) -> Iterator[None]:
        """Queues in the kernel, since SQLite's own wait polls, and can starve a writer."""
        with self._mutex:
            fcntl.lockf(self._locks, fcntl.LOCK_EX, 1, WRITE_LOCK)
            try:
                yield
            finally:
                fcntl.lockf(self._locks, fcntl.LOCK_UN, 1, WRITE_LOCK)

    @contextlib.contextmanager
    def _write(self) -> Iterator[sqlite3.Connection]:
        with self._turn(), self._db as db:
            db.execute("BEGIN IMMEDIATE")
            yield db

    def _numbers(self, query: str, *values: int) -> list[int]:
        with self._mutex:
            return [number for (number,) in self._db.execute(query, values)]

    def _alive(self, process: int) -> bool:
        try:
            fcntl.lockf(self._locks, fcntl.LOCK_SH | fcntl.LOCK_NB, 1, process)
        except (BlockingIOError, PermissionError):
            return True
        fcntl.lockf(self._locks, fcntl.LOCK_UN, 1, process)
        return False

    def take_over(self) -> None:
        """Frees what dead processes held, and drops their anonymous subscriptions."""
        self._next_takeover = time.monotonic() + TAKEOVER_INTERVAL
        self._drop_leavers()
        for process in self._numbers("SELECT id FROM processes WHERE id != ?", self._process):
            if not self._alive(process):
                with self._write() as db:
                    db.execute("DELETE FROM processes WHERE id = ?", (process,))

    def require(self, destination: bytes, groups: Iterable[bytes]) -> None:
        self.take_over()
        with self._write() as db:
            for group in groups:
                _subscribe(db, destination, group, None)

    def delete(self, destination: bytes, groups: Iterable[bytes]) -> None:
        with self._write() as db:
            rows = ((destination, group) for group in groups)
            db.executemany("DELETE FROM subscriptions WHERE destination = ? AND name = ?", rows)

    def append(self, destination: bytes, messages: list[tuple[int, bytes]]) -> bool:
        """Copies (partition, body) pairs to every subscription, and says whether there is any."""
        with self._write() as db:
            found = db.execute(
                "SELECT id FROM subscriptions WHERE destination = ?", (destination,)
            ).fetchall()
            rows = ((subscription, *message) for (subscription,) in found for message in messages)
            db.executemany("INSERT INTO messages (subscription, part, body) VALUES (?, ?, ?)", rows)
            return bool(found)

    def join(self, bind: pb.BindConsumer) -> Member:
        self.take_over()  # now, so that a dead predecessor's messages come first
        count, index = (bind.instance_count, bind.instance_index) if bind.partitioned else (1, 0)
        with self._write() as db:
            insert = "INSERT INTO members (process) VALUES (?) RETURNING id"
            (member,) = db.execute(insert, (self._process,)).fetchone()
            name, owner = (bind.group, None) if bind.group else (None, member)
            subscription = _subscribe(db, bind.destination, name, owner)
            return Member(member, subscription, bind.partitioned, count, index)

    def leave(self, member: Member) -> None:
        self._leavers.append(member.id)
        self._drop_leavers()

    def _drop_leavers(self) -> None:
        """A member stays listed until it is gone, so that a full disk cannot strand its messages."""
        for member in self._leavers.copy():
            with self._write() as db:
                db.execute("DELETE FROM members WHERE id = ?", (member,))
            with contextlib.suppress(ValueError):  # another thread was quicker
                self._leavers.remove(member)

    def backlog(self, member: Member) -> int:
        return self._numbers(f"SELECT count(*) {WAITING}", *member.share)[0]

    def claim(self, member: Member, limit: int, room: int) -> list[tuple[int, pb.Delivery]]:
        """Holds the oldest waiting messages, up to the one that uses up the room in bytes."""
        if time.monotonic() > self._next_takeover:
            self.take_over()
        if not self._numbers(f"SELECT id {WAITING} LIMIT 1", *member.share):
            return []
        claimed = []
        with self._write() as db:
            query = f"SELECT id, part, delivered, body {WAITING} ORDER BY id LIMIT ?"
            cursor = db.execute(query, (*member.share, limit))
            for row, part, delivered, body in cursor:
                message = pb.Message.FromString(body)
                message.ClearField("partition")
                if member.partitioned:
                    message.partition = part
                claimed.append((row, pb.Delivery(message=message, redelivered=bool(delivered))))
                room -= size(message)
                if room <= 0:
                    break
            cursor.close()
            rows = ((member.id, row) for row, _ in claimed)
            db.executemany("UPDATE messages SET holder = ?, delivered = 1 WHERE id = ?", rows)
        return claimed

    def settle(self, acked: list[int], released: list[int]) -> None:
        with self._write() as db:
            db.executemany("DELETE FROM messages WHERE id = ?", zip(acked))
            db.executemany("UPDATE messages SET holder = NULL WHERE id = ?", zip(released))


def size(message: pb.Message) -> int:
    """What a message costs in credit."""
    return sum(map(len, (message.payload, message.key, message.content_type, message.headers, message.route)))


def _subscribe(db: sqlite3.Connection, destination: bytes, name: bytes | None, owner: int | None) -> int:
    # The update changes nothing, but makes an existing row return its id.
    upsert = """INSERT INTO subscriptions (destination, name, owner) VALUES (?, ?, ?)
                ON CONFLICT DO UPDATE SET name = name RETURNING id"""
    return int(db.execute(upsert, (destination, name, owner)).fetchone()[0])

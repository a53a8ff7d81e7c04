"""The calls of binder.proto."""

import contextlib
import itertools
import os
import queue
import sqlite3
import threading
from collections.abc import Iterator

import grpc

import binder_pb2 as pb
from binder_pb2_grpc import BinderServiceServicer
from store import MAX_BODY, Member, Store, size

POLL_INTERVAL = 0.05  # seconds; SQLite cannot announce another process's write
FRAME_BYTES = 256 << 10
FAILURES = (sqlite3.Error, OSError)
STALE = pb.Error(code=pb.ERROR_CODE_STALE, text=b"the token is unknown or used")
UNSUPPORTED = pb.Error(code=pb.ERROR_CODE_UNSUPPORTED, text=b"this binder only acks and releases")
TOO_LARGE = pb.Error(code=pb.ERROR_CODE_TOO_LARGE, text=b"the message is over %d bytes" % MAX_BODY)
UNROUTABLE = pb.Error(
    code=pb.ERROR_CODE_UNROUTABLE,
    text=b"the destination has no subscription: set producer.required-groups or producer.allow-unroutable",
)

tokens = itertools.count(1)


def failure(cause: Exception) -> pb.Error:
    """An error without a code, after which the host binds again."""
    return pb.Error(text=os.fsencode(f"SQLite database: {cause}"))


class Binder(BinderServiceServicer):
    def __init__(self) -> None:
        self.host_seen = False
        self.host_gone = threading.Event()
        self._path = ""
        self._mutex = threading.Lock()
        self._store: Store | None = None

    def _connect(self) -> Store:
        with self._mutex:
            self._store = self._store or Store(self._path)
            return self._store

    def Lifeline(self, _: pb.LifelineRequest, call: grpc.ServicerContext) -> Iterator[pb.LifelineResponse]:
        self.host_seen = True
        if not call.add_callback(self.host_gone.set):
            self.host_gone.set()
        yield pb.LifelineResponse(pid=os.getpid())
        self.host_gone.wait()

    def Describe(self, _: pb.DescribeRequest, call: grpc.ServicerContext) -> pb.DescribeResponse:
        path = pb.Option(name="path", type="text", doc="The database file, on a local disk. Required.")
        return pb.DescribeResponse(
            name="sqlite",
            version="0.1.0",
            capabilities=pb.Capabilities(durable=True, shared=True, counts_fetched=True),
            binder_options=[path],
        )

    def Open(self, request: pb.OpenRequest, call: grpc.ServicerContext) -> pb.OpenResponse:
        self._path = os.fsdecode({s.name: s.value for s in request.settings}.get(b"path", b""))
        if not self._path:
            text = b"set spring.cloud.stream.sqlite.binder.path to the database file"
            return pb.OpenResponse(error=pb.Error(code=pb.ERROR_CODE_INVALID, text=text))
        return pb.OpenResponse()

    def Close(self, _: pb.CloseRequest, call: grpc.ServicerContext) -> pb.CloseResponse:
        # Every write is already on disk, and the exit that follows frees what is held.
        return pb.CloseResponse()

    def Delete(self, request: pb.DeleteRequest, call: grpc.ServicerContext) -> pb.DeleteResponse:
        try:
            self._connect().delete(request.destination, request.groups)
        except FAILURES as cause:
            return pb.DeleteResponse(error=failure(cause))
        return pb.DeleteResponse()

    def Produce(
        self, requests: Iterator[pb.ProduceRequest], call: grpc.ServicerContext
    ) -> Iterator[pb.ProduceResponse]:
        bind = next(requests).bind
        try:
            store = self._connect()
            store.require(bind.destination, bind.required_groups)
        except FAILURES as cause:
            yield pb.ProduceResponse(bound=pb.Bound(error=failure(cause)))
            return
        yield pb.ProduceResponse(bound=pb.Bound())

        broken = None
        for request in requests:
            if request.HasField("unbind"):
                yield pb.ProduceResponse(unbound=pb.Unbound())
                return
            if not request.HasField("batch"):
                continue
            if broken is None:
                try:
                    errors = send(store, bind, request.batch)
                except FAILURES as cause:
                    broken = failure(cause)
                    yield pb.ProduceResponse(broken=broken)
            if broken is not None:  # for good: a later batch must not overtake the lost one
                errors = [broken for _ in request.batch.messages]
            failures = [pb.SendFailure(index=i, error=e) for i, e in enumerate(errors) if e is not None]
            yield pb.ProduceResponse(outcome=pb.Outcome(batch_id=request.batch.id, failures=failures))

    def Consume(
        self, requests: Iterator[pb.ConsumeRequest], call: grpc.ServicerContext
    ) -> Iterator[pb.ConsumeResponse]:
        bind = next(requests).bind
        try:
            store = self._connect()
            member = store.join(bind)
        except FAILURES as cause:
            yield pb.ConsumeResponse(bound=pb.Bound(error=failure(cause)))
            return
        unbound = pb.Unbound()
        try:
            yield pb.ConsumeResponse(bound=pb.Bound())
            consumer = Consumer(store, member)
            for request in with_pauses(requests):
                if request.HasField("unbind"):
                    break
                yield from consumer.step(request)
        finally:  # also when the stream ends without unbind
            try:
                store.leave(member)
            except FAILURES as cause:
                unbound.error.CopyFrom(failure(cause))
        yield pb.ConsumeResponse(unbound=unbound)


def send(store: Store, bind: pb.BindProducer, batch: pb.Batch) -> list[pb.Error | None]:
    """Stores a batch in one transaction, and returns each message's refusal, if any."""
    rows = [(m.partition if bind.partitioned else 0, m.SerializeToString()) for m in batch.messages]
    routed = store.append(bind.destination, [row for row in rows if len(row[1]) <= MAX_BODY])
    refusal = None if routed or bind.allow_unroutable else UNROUTABLE
    return [TOO_LARGE if len(body) > MAX_BODY else refusal for _, body in rows]


def with_pauses(requests: Iterator[pb.ConsumeRequest]) -> Iterator[pb.ConsumeRequest]:
    """Yields the requests, and an empty one whenever the host has been silent for a while."""
    inbox: queue.SimpleQueue[pb.ConsumeRequest] = queue.SimpleQueue()

    def read() -> None:
        with contextlib.suppress(grpc.RpcError):
            for request in requests:
                inbox.put(request)
        inbox.put(pb.ConsumeRequest(unbind=pb.Unbind()))

    threading.Thread(target=read, daemon=True).start()
    while True:
        try:
            yield inbox.get(timeout=POLL_INTERVAL)
        except queue.Empty:
            yield pb.ConsumeRequest()


class Consumer:
    """The credit and the tokens of one Consume stream."""

    def __init__(self, store: Store, member: Member) -> None:
        self._store = store
        self._member = member
        self._messages = 0
        self._bytes = 0
        self._held: dict[int, int] = {}  # the row of each live token
        self._broken = False

    def step(self, request: pb.ConsumeRequest) -> Iterator[pb.ConsumeResponse]:
        """Answers a request, and delivers what is ready."""
        self._messages += request.credit.messages
        self._bytes += request.credit.bytes
        if request.HasField("settle"):
            yield pb.ConsumeResponse(settled=self._settle(request.settle))
        if request.HasField("count_backlog"):
            yield pb.ConsumeResponse(backlog=self._backlog(request.count_backlog))
        try:
            while not self._broken and self._messages > 0 and self._bytes > 0 and (ready := self._claim()):
                yield pb.ConsumeResponse(deliveries=pb.Deliveries(deliveries=ready))
        except FAILURES as cause:
            self._broken = True
            yield pb.ConsumeResponse(broken=failure(cause))

    def _claim(self) -> list[pb.Delivery]:
        claimed = self._store.claim(self._member, self._messages, min(self._bytes, FRAME_BYTES))
        for row, delivery in claimed:
            delivery.token = next(tokens)
            self._held[delivery.token] = row
            self._messages -= 1
            self._bytes -= size(delivery.message)
        return [delivery for _, delivery in claimed]

    def _settle(self, request: pb.Settle) -> pb.Settled:
        settled = pb.Settled(id=request.id)
        rows: dict[int, list[int]] = {pb.ACTION_ACK: [], pb.ACTION_RELEASE: []}
        for settlement in request.settlements:
            for token in settlement.tokens:
                if token not in self._held:
                    settled.failures.add(token=token, error=STALE)
                elif settlement.action not in rows:
                    settled.failures.add(token=token, error=UNSUPPORTED)
                else:
                    rows[settlement.action].append(self._held.pop(token))
        try:
            self._store.settle(rows[pb.ACTION_ACK], rows[pb.ACTION_RELEASE])
        except FAILURES as cause:
            self._broken = True
            settled.error.CopyFrom(failure(cause))
        return settled

    def _backlog(self, request: pb.CountBacklog) -> pb.Backlog:
        try:
            return pb.Backlog(id=request.id, messages=self._store.backlog(self._member))
        except FAILURES as cause:
            return pb.Backlog(id=request.id, error=failure(cause))

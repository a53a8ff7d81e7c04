"""The launch and the shutdown of the plugin's process."""

import contextlib
import os
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc

import binder_pb2_grpc
from service import Binder

LIFELINE_WAIT = 15  # seconds
MAX_CALLS = 4096  # every binding keeps a thread, which is made on demand


def main() -> None:
    if os.environ.get("STREAMHOST_PLUGIN") != "binder":
        sys.exit("This is a streamhost binder, which an application launches. See README.md.")
    if "1" not in os.environ["PLUGIN_PROTOCOL_VERSIONS"].split(","):
        sys.exit("This binder speaks only version 1 of the protocol.")
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGPIPE):
        signal.signal(number, signal.SIG_IGN)

    folder = os.environ["PLUGIN_UNIX_SOCKET_DIR"]
    socket = os.path.join(folder, "binder.sock")
    binder = Binder()
    server = grpc.server(
        ThreadPoolExecutor(MAX_CALLS),
        options=[("grpc.max_receive_message_length", -1), ("grpc.max_send_message_length", -1)],
    )
    binder_pb2_grpc.add_BinderServiceServicer_to_server(binder, server)  # type: ignore[no-untyped-call]
    server.add_insecure_port(f"unix:{socket}")
    server.start()
    print(f"1|1|unix|{socket}|grpc", flush=True)

    def watch_stdin() -> None:
        os.read(0, 1)
        binder.host_gone.set()

    threading.Thread(target=watch_stdin, daemon=True).start()
    if not binder.host_gone.wait(LIFELINE_WAIT) and binder.host_seen:
        binder.host_gone.wait()

    with contextlib.suppress(OSError):
        os.remove(socket)
        os.rmdir(folder)
    # Nothing is left to save, and other processes take over what this one held.
    # An ordinary exit would wait for threads that wait for the database.
    os._exit(0)


if __name__ == "__main__":
    main()

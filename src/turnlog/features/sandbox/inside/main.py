"""The sandbox's entry point. It serves one request and exits, and the kernel then kills all other processes in it.

The request is a line of JSON on stdin, which stays open for as long as the server wants the response. The response is
an empty line to say that work has started, a line of JSON, and the bytes of the files that the JSON lists.
"""

import ctypes
import json
import signal
import sys
from pathlib import Path

from turnlog.features.sandbox.inside import commands, files

PR_SET_DUMPABLE = 4

ACTIONS = {"run": commands.run, "read": files.read, "write": files.write, "list": files.list_folder}


def main() -> None:
    _protect_process()
    request, out = json.loads(sys.stdin.buffer.readline()), sys.stdout.buffer
    out.write(b"\n")
    out.flush()
    returned = files.ReturnedFiles(request["limits"]["file_bytes"])
    try:
        response = {"result": ACTIONS[request["action"]](request, returned)}
    except OSError as error:
        if request["action"] == "run":
            raise
        response = {"errno": error.errno, "fault": error.strerror}
    response["files"] = [[name, len(content)] for name, content in returned.files]
    out.writelines([json.dumps(response).encode(), b"\n", *(content for _, content in returned.files)])
    out.flush()


def _protect_process() -> None:
    # If the machine runs out of memory, the kernel kills the sandbox before the server.
    Path("/proc/self/oom_score_adj").write_text("1000")
    # Commands run as the same user. But they cannot send a first process a signal that it has no handler for,
    # nor trace one that is not dumpable, nor open its pipes.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    if ctypes.CDLL(None).prctl(PR_SET_DUMPABLE, ctypes.c_ulong(0)):
        raise RuntimeError("prctl failed")

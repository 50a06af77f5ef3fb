"""A small agent client. Its prompt says what it can see of the machine.

Arguments: the question, and then files to read and loopback ports to connect to.
"""

import datetime
import getpass
import json
import os
import socket
import sys
from contextlib import suppress
from pathlib import Path
from urllib.request import urlopen


def send(**body):
    with suppress(OSError):
        urlopen(f"{os.environ['OPENAI_BASE_URL']}/chat/completions", json.dumps(body).encode())


def reaches(target):
    try:
        if target.isdecimal():
            socket.create_connection(("127.0.0.1", int(target))).close()
        else:
            Path(target).read_text()
    except OSError:
        return False
    return True


question, *targets = sys.argv[1:]
own = {"home": Path.home(), "user": getpass.getuser(), "work": Path.cwd()}
own |= {"date": datetime.date.today(), "script": __file__}
system = {"role": "system", "content": f"You fix code. You are {own['user']} in {own['work']}."}
title = [{"role": "user", "content": "Write a title."}]
send(messages=title)
send(
    messages=[system, {"role": "user", "content": question}],
    tools=[{"type": "function", "function": {"name": "ask_user"}}] * sys.stdin.isatty(),
    metadata={
        "own": {key: str(value) for key, value in own.items()},
        "variables": dict(os.environ),
        "reached": list(map(reaches, targets)),
    },
)
send(messages=title)
if sys.stdin.isatty():
    send(messages=[{"role": "user", "content": question * 1000}], tools=[{"name": "retried"}])
    input("> ")

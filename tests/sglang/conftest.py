import os

# Or SGLang connects to a public address to learn its own.
os.environ["SGLANG_HOST_IP"] = "127.0.0.1"

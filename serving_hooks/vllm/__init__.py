"""The hook for stock vLLM: `--scheduler-cls serving_hooks.vllm.SafeKVScheduler`."""


def __getattr__(name: str) -> type:
    # On demand, so that the package's other modules load where vLLM is not installed.
    if name == "SafeKVScheduler":
        from serving_hooks.vllm.scheduler import SafeKVScheduler

        return SafeKVScheduler
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

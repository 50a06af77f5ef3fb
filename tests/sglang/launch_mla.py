"""SGLang's server, for MLA on its plain CPU attention, which cannot run the unabsorbed form."""

import runpy

from sglang.srt.models.deepseek_common import attention_backend_handler as handlers

# The server's processes are spawned, so each runs this file again.
handlers.AttentionBackendRegistry.register(
    "torch_native", lambda attention, batch: handlers.AttnForwardMethod.MLA
)

if __name__ == "__main__":
    runpy.run_module("sglang.launch_server", run_name="__main__")

from functools import cached_property

from safekv.evaluation.vllm_rig import BLOCK_SIZE, Rig
from serving_hooks.scope import Policy, derive_salt
from serving_hooks.vllm.self_check import ScriptedDetector

HEAD = list(range(4 * BLOCK_SIZE))
PROMPT = HEAD + [200] * (2 * BLOCK_SIZE + 1)
"""Four blocks that get promoted, two that stay private, and one token more."""


def salt(tenant, policy=Policy.DETECTED):
    return derive_salt(b"a secret for tests", tenant, policy=policy)


class Engine(Rig):
    @property
    def hook(self):
        return self.scheduler.borrower.hook

    @cached_property
    def detector(self):
        return ScriptedDetector(self.hook)

    def published(self):
        return list(iter(self.hook.mailbox.take_publish, None))

    def ask(self, tenant, token_ids=PROMPT, **fields):
        """How many blocks were cached."""
        return self.serve(self.request(token_ids, salt(tenant), **fields)) / BLOCK_SIZE

    def share_head(self, **fields):
        assert self.ask("owner", **fields) == 0
        return self.detector.promote(self.published()[-1], 4)

    def drain(self):
        while self.scheduler.has_unfinished_requests():
            self.finish(*self.plan())

"""The audit log: what was shared, and whose blocks were served to whom. It holds no prompt text."""

from detector.evidence.log import AuditLog
from detector.evidence.settings import AuditSettings

__all__ = ["AuditLog", "AuditSettings"]

"""The audit log: what was shared, with whom, and on whose order. It holds no prompt text."""

from detector.evidence.log import AuditLog
from detector.evidence.settings import AuditSettings

__all__ = ["AuditLog", "AuditSettings"]

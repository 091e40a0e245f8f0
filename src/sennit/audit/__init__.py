"""This package inspects, exports, verifies and removes runs.

Each function takes an open Runtime, and is trusted unless it is given a `caller`.
"""

from sennit.audit.backups import backup, mark_restored
from sennit.audit.changes import Change
from sennit.audit.differences import Difference
from sennit.audit.diffs import Diff, Side, diff
from sennit.audit.erasing import erase, erase_user
from sennit.audit.exporting import export
from sennit.audit.files import exports
from sennit.audit.loading import load
from sennit.audit.pruning import Pruned, prune
from sennit.audit.states import Scope, Visit, Write, state, visit, writes
from sennit.audit.verifying import Verified, verify

__all__ = [
    "Change",
    "Diff",
    "Difference",
    "Pruned",
    "Scope",
    "Side",
    "Verified",
    "Visit",
    "Write",
    "backup",
    "diff",
    "erase",
    "erase_user",
    "export",
    "exports",
    "load",
    "mark_restored",
    "prune",
    "state",
    "verify",
    "visit",
    "writes",
]

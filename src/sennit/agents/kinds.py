"""Declares the kinds of record that an agent writes, besides those of its model calls and tools."""

from sennit.extend import RecordKind

AGENT = RecordKind("agent", replacement="result", measured_as="agent")
CORRECTION = RecordKind("correction")
STEERED = RecordKind("steered", is_reused=True, is_bookkeeping=True)
"""It holds the messages that `rt.send` has brought to an agent."""
# The results of these go into the agent's prompts, and it decides the labels of its answer itself.
GUARD = RecordKind("guard", does_work=True, labels_result=False)
RECALLED = RecordKind("recalled", does_work=True, is_reused=True, is_bookkeeping=True, labels_result=False)
SUMMARY = RecordKind(
    "summary",
    is_reused=True,
    is_bookkeeping=True,
    labels_result=False,
    measured_as="overhead",
    position_prefixes=("summary#",),
)
PLAN = RecordKind("plan", replacement="result")
"""It holds an agent's to-do list, as a list of steps that each have a `text` and a `status`."""
PASSED_ON = RecordKind("passed_on")
"""This is a tool's result that its agent never read, because the same reply handed the conversation over."""

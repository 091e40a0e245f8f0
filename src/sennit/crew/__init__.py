"""Gives crews, whose tasks have roles and run as soon as what they need is done."""

from sennit.crew.crew import Crew
from sennit.crew.results import CrewResult, TaskResult
from sennit.crew.task import Task

__all__ = ["Crew", "CrewResult", "Task", "TaskResult"]

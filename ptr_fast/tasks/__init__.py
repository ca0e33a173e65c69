"""Data, losses and metrics, one module for each task. Each loads on first use."""

import importlib
from types import ModuleType
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ptr_fast.tasks.task import Task

# The name on the command line, and the Task class in the module of that name.
TASKS = {
    "sort": "Sort",
    "hull": "Hull",
    "delaunay": "Delaunay",
    "tsp": "TravellingSalesman",
    "tsp-large": "LargeTravellingSalesman",
    "summarize": "Summarization",
    "babi": "Babi",
}


def task_named(name: str, **options: Any) -> "Task":
    return getattr(module_of(name), TASKS[name])(**options)


def module_of(name: str) -> ModuleType:
    if name not in TASKS:
        raise ValueError(f"there is no task {name!r}; the tasks are: {', '.join(TASKS)}")
    return importlib.import_module(f"{__name__}.{name.replace('-', '_')}")


def __getattr__(name: str) -> ModuleType:
    if name.replace("_", "-") in TASKS:
        return module_of(name.replace("_", "-"))
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

"""What the torch.compile backends did with each tanh, kept apart from them so that it loads without the compiler."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

logger = logging.getLogger("ptr_fast")


class Finding(NamedTuple):
    rewritten: bool
    detail: str  # the sizes of a rewritten tanh, or the reason for passing it over
    source: str  # file and line

    def __str__(self) -> str:
        return f"{self.source}: {'rewrote' if self.rewritten else 'passed over'} a tanh: {self.detail}"


_recordings: dict[int, list[Finding]] = {}


@contextmanager
def record_findings() -> Iterator[list[Finding]]:
    """Yields a list that receives a `Finding` for each tanh in the graphs compiled inside the block."""
    findings: list[Finding] = []
    _recordings[id(findings)] = findings
    try:
        yield findings
    finally:
        del _recordings[id(findings)]


def report(finding: Finding) -> None:
    logger.info("%s", finding)
    for findings in list(_recordings.values()):
        findings.append(finding)

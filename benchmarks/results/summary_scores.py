"""docs/summarize.md: ROUGE on two data sets, beside each source's first sentence."""

import torch

from benchmarks.results._summaries import ROUGE, rouge, run_on
from benchmarks.results._tables import markdown, publish

BUDGETS = {"acl_titles": "--minutes 20", "scitldr_a": "--steps 400"}


def main() -> None:
    torch.set_num_threads(1)
    rows = []
    for name, budget in BUDGETS.items():
        steps, seconds, (model, first_sentence) = run_on(name, budget)
        rows.append([f"`{name}`", f"`{budget}`", f"{steps:,}", f"{seconds / 60:.0f}", *rouge(model)])
        rows.append(["", "the first sentence", "", "", *rouge(first_sentence)])
    headers = ["Data", "`train summarize`", "Steps", "CPU minutes", *ROUGE]
    publish("summary scores", markdown(headers, rows, labels=2), __file__)


if __name__ == "__main__":
    main()

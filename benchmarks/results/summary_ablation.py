"""docs/summarize.md: what copying and coverage bring."""

import torch

from benchmarks.results._summaries import ROUGE, rouge, run_on
from benchmarks.results._tables import markdown, publish

DATA, STEPS = "acl_titles", 1200
FLAGS = ["", "--no-coverage", "--no-copy"]
UNAIDED = "--block-ngrams 0 --min-length 1"


def main() -> None:
    torch.set_num_threads(1)
    rows = []
    for flag in FLAGS:
        model, _ = run_on(DATA, f"--steps {STEPS} {flag}", UNAIDED).results
        rows.append([f"`{flag}`" if flag else "both", *rouge(model), f"{model['repeated_bigrams']:.1f}%"])
    publish("summary ablation", markdown(["", *ROUGE, "repeated bigrams"], rows, labels=1), __file__)


if __name__ == "__main__":
    main()

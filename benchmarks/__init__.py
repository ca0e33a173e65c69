"""A regular package, so that it wins over the `benchmarks` that some host libraries install."""

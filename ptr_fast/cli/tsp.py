"""`ptr-fast tsp`: solves a travelling salesman problem."""

import argparse
import json
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ptr_fast.tsp import Instance, Tour

_MOST_CITIES_ALWAYS_PRINTED = 1000


def add_parser(subparsers: Any) -> None:
    summary = "find a short tour through cities"
    parser = subparsers.add_parser("tsp", help=summary, description=summary)
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("file", nargs="?", metavar="FILE", help="TSPLIB, CSV, text or .npy, gzipped or not")
    source.add_argument("--random", type=int, metavar="N", help="N random cities in the unit square")
    add = parser.add_argument
    add("--metric", help="euclidean, manhattan, chebyshev, haversine or a TSPLIB type (default: the file's)")
    add("--start", metavar="CITY", help="the city that comes first, by its name or id (default ids: 1 to n)")
    add("--open", action="store_true", help="find a path that does not return to its start")
    add("--time-limit", type=float, metavar="S", help="seconds to search (default: a fixed amount of work)")
    add("--no-polish", action="store_true", help="give the network's own tour")
    add(
        "--model",
        metavar="CKPT",
        help="start from this network: a checkpoint, or the shipped 'tsp' or 'tsp-large'",
    )
    add("--beam", type=int, metavar="K", help="the network's beam width (default: 128, or 1 with --model)")
    add("--initial-tour", metavar="F.tour", help="start from this tour")
    add("--seed", type=int, default=0, help="of the search and of --random (default: 0)")
    add("--device", help="where the network runs, such as cpu or cuda")
    add("--out", metavar="FILE", help="write a .tour, a .csv of the input's rows in visiting order, or .json")
    add("--plot", metavar="F.png", help="draw the tour")
    add("--json", action="store_true", help="print JSON")
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> None:
    import numpy as np

    from ptr_fast import tsp
    from ptr_fast.files import PLOT_SUFFIXES, check_destination, checked_suffix
    from ptr_fast.tsp.display import check_drawable
    from ptr_fast.tsp.instance import check_size
    from ptr_fast.tsp.tour import TOUR_SUFFIXES

    # A long search must not end at a file that cannot be written.
    for path, suffixes in ((arguments.out, TOUR_SUFFIXES), (arguments.plot, PLOT_SUFFIXES)):
        if path is not None:
            checked_suffix(path, suffixes)
            check_destination(path, arguments.file)
    if arguments.file is not None:
        instance = tsp.read(arguments.file)
    else:
        check_size(arguments.random)
        points = np.random.default_rng(arguments.seed % 2**64).random((arguments.random, 2))
        instance = tsp.Instance(points, name="random")
    if arguments.plot:
        check_drawable(instance)
    try:
        tour = tsp.solve(
            instance,
            metric=arguments.metric,
            start=None if arguments.start is None else _find_city(instance, arguments.start),
            closed=not arguments.open,
            time_limit=arguments.time_limit,
            polish=not arguments.no_polish,
            model=arguments.model,
            beam=arguments.beam,
            seed=arguments.seed,
            device=arguments.device,
            initial_tour=tsp.read_tour(arguments.initial_tour, instance) if arguments.initial_tour else None,
            progress=True,
        )
    except tsp.Interrupted as interruption:
        _deliver(interruption.tour, arguments)
        raise
    _deliver(tour, arguments)


def _find_city(instance: "Instance", label: str) -> int:
    names = instance.names or ()
    matches = [city for city, name in enumerate(names) if name == label.strip()]
    matches = matches or [
        city for city, name in enumerate(names) if name.casefold() == label.strip().casefold()
    ]
    if not matches and label.isdecimal():
        matches = (instance.ids == int(label)).nonzero()[0].tolist()
    if not matches:
        raise ValueError(
            f"--start: no city has the name or id {label!r}; "
            f"ids run from {instance.ids.min()} to {instance.ids.max()}"
        )
    if len(matches) > 1:
        ids = ", ".join(map(str, instance.ids[matches[:5]]))
        raise ValueError(f"--start: {len(matches)} cities are named {label!r}; choose one by its id ({ids})")
    return matches[0]


def _deliver(tour: "Tour", arguments: argparse.Namespace) -> None:
    # Neither a full disk, a closed pipe nor Ctrl-C during the plot may cost the other copy of the result.
    needs_order = bool(arguments.out) or not arguments.random
    try:
        if arguments.out:
            tour.write(arguments.out)
            needs_order = False
        if arguments.plot:
            tour.plot(arguments.plot)
    finally:
        with_order = needs_order or len(tour.order) <= _MOST_CITIES_ALWAYS_PRINTED
        print(json.dumps(tour.as_dict()) if arguments.json else _describe(tour, with_order))


def _describe(tour: "Tour", with_order: bool) -> str:
    from ptr_fast.files import printable
    from ptr_fast.tsp.display import format_length

    instance, (start, *later) = tour.instance, tour.stages
    lines = [f"{printable(instance.name)}: {len(instance):,} cities, metric {instance.metric}"]
    if with_order:
        labels = " ".join(tour.labels()) if instance.names is None else printable(" -> ".join(tour.labels()))
        lines.append(f"{'tour' if tour.closed else 'path'}: {labels}")
    lines.append(f"start ({start.name}): {format_length(start.length, instance)}")
    lines += [f"after {stage.name}: {format_length(stage.length, instance)}" for stage in later]
    return "\n".join(
        [*lines, f"length: {format_length(tour.length, instance)}", f"seconds: {tour.seconds:.2f}"]
    )

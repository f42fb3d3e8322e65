"""Time layers in chainer_deconv and its peers, and write a table and a chart."""

import argparse
import dataclasses
import json
import os
from pathlib import Path

from benchmarks import calls, layers, report
from benchmarks.contenders import CONTENDERS, OURS, PYTORCH
from benchmarks.machine import PRECISIONS, Machine
from benchmarks.measure import Disagreement, measure
from chainer_deconv.core.errors import Refusal


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("--gpu", action="store_true", help="use GPU 0 instead of the CPU")
    add("--opencl", action="store_true", help="run ours through ops, on PyOpenCL's arrays")
    add("--by-rule", action="store_true", help="do not autotune ours; PyTorch still searches")
    add("--precision", nargs="+", choices=PRECISIONS, help="default: all on a GPU, else float32")
    add("--patched", action="store_true", help="ours is Chainer's own function, patched")
    add(
        "--list",
        choices=[*layers.LISTS, "calls"],
        default="deconvolutions",
        help="default: %(default)s",
    )
    add("--layers", nargs="+", metavar="NAME", help="only these of the list")
    add("--sweep", type=int, metavar="COUNT", help="time random layers instead of the listed ones")
    add("--large", action="store_true", help="sweep only layers about as large as the listed ones")
    add("--tiny", action="store_true", help="time one tiny layer instead, for the overhead")
    add("--seed", type=int, default=0, help="of the sweep")
    add("--batch-factor", type=int, default=1, help="multiply every batch size")
    add("--peers", nargs="*", choices=list(CONTENDERS)[1:], default=list(CONTENDERS)[1:])
    add("--rounds", type=int, default=7, help="turns for each contender; the median counts")
    add("--out", type=Path, default=Path("build/benchmark"), help="the docs show docs/results")
    arguments = parser.parse_args()
    if arguments.list == "calls":
        return arguments
    names = [layer.name for layer in layers.listed(arguments.list, False)]
    if unknown := set(arguments.layers or ()) - set(names):
        parser.error(f"--layers {' '.join(unknown)}: the list has {', '.join(names)}")
    if arguments.opencl and (arguments.sweep or arguments.list != "deconvolutions"):
        parser.error("--opencl takes only the list of deconvolutions")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    arguments.out.mkdir(parents=True, exist_ok=True)
    if arguments.list == "calls":
        print(text := calls.table(Machine(arguments.gpu, "float32", False), arguments.rounds))
        (arguments.out / f"{'gpu' if arguments.gpu else 'cpu'}-calls.txt").write_text(text)
        return
    if arguments.sweep:
        chosen = layers.sweep(arguments.sweep, arguments.seed, arguments.gpu, arguments.large)
    elif arguments.tiny:
        chosen = [layers.TINY]
    else:
        chosen = layers.listed(arguments.list, arguments.gpu)
        chosen = [layer for layer in chosen if layer.name in (arguments.layers or [layer.name])]
    chosen = [
        dataclasses.replace(each, batch=each.batch * arguments.batch_factor) for each in chosen
    ]
    flags = {"rule": arguments.by_rule} | {
        flag: getattr(arguments, flag) for flag in ("opencl", "sweep", "large", "tiny")
    }
    stem = ["gpu" if arguments.gpu else "cpu", os.environ.get("CHAINER_DECONV_BACKEND")]
    stem.append(arguments.list if arguments.list != "deconvolutions" else None)
    stem = "-".join(filter(None, [*stem, *filter(flags.get, flags)]))
    names, disagreements = [OURS, *arguments.peers], []
    runs: dict[str, list[dict]] = {}
    for precision in arguments.precision or (PRECISIONS if arguments.gpu else ["float32"]):
        machine, records = (
            Machine(
                arguments.gpu, precision, not arguments.by_rule, arguments.opencl, arguments.patched
            ),
            runs.setdefault(precision, []),
        )
        ceilings = machine.ceilings()
        heading = (
            f"{machine.describe()}; {precision}. Matrix product {ceilings[0] / 1e9:,.0f} GFLOP/s, "
            f"copy {ceilings[1] / 1e9:,.0f} GB/s."
        )
        print(heading, "\nForward, then with backward: time, and speed-up over", end=" ")
        print("PyTorch, the best other library and stock Chainer.", flush=True)
        for layer in chosen:
            try:
                records.append(measure(layer, machine, ceilings, names, arguments.rounds))
            except Refusal as refusal:  # A forced back end may not take every layer.
                print(f"{layer.name} is left out: {refusal}", flush=True)
                continue
            except Disagreement as error:
                print(error, flush=True)
                disagreements.append(str(error))
                continue
            print(report.line(records[-1]), flush=True)
        print(report.rst_table(report.summary(records)), flush=True)
        text = report.tables(records, heading, least=5 if arguments.sweep else None)
        (arguments.out / f"{stem}-{precision}.txt").write_text(text)
        (arguments.out / f"{stem}.json").write_text(json.dumps(runs, indent=1))
    if PYTORCH in arguments.peers and not (arguments.sweep or arguments.tiny):
        report.chart(runs, machine.describe(), arguments.out / f"{stem}.png")
    if disagreements:
        raise SystemExit("\n".join(["left out of the results:", *disagreements]))


if __name__ == "__main__":
    main()

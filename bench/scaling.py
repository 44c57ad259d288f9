"""Ten times the columns, files or members should take at most twelve times as long to read.

    python bench/scaling.py [NAME ...]

Prints the least CPU time of five alternating rounds, and exits with 1 if a ratio is over the target.
"""

import gzip
import io
import sys
import tarfile
import tempfile
import time
from pathlib import Path

import asyncdata as ad

TARGET = 12
ROUNDS = 5


def csv_table(folder, names):
    row = ",".join(map(str, range(len(names))))
    (folder / "a.csv").write_text(",".join(names) + f"\n{row}" * 20)
    return folder / "a.csv"


def csv_columns(folder, count):
    return ad.read_csv(csv_table(folder, [f"c{i}" for i in range(count)]))


def csv_typed_columns(folder, count):
    names = [f"c{i}" for i in range(count)]
    return ad.read_csv(csv_table(folder, names), column_types=dict.fromkeys(names, int))


def csv_repeated_names(folder, count):
    return ad.read_csv(csv_table(folder, ["c"] * count))


def csv_stray_quotes(folder, count):
    rows = "".join(f'{i},"open\n' if i % 200 == 199 else f"{i},text\n" for i in range(count))
    (folder / "a.csv.gz").write_bytes(gzip.compress(f"a,b\n{rows}".encode()))
    return ad.read_csv(folder / "a.csv.gz").ignore_errors()


def parquet_columns(folder, count):
    import pyarrow as pa
    import pyarrow.parquet as pq

    pq.write_table(pa.table({f"c{i}": range(20) for i in range(count)}), folder / "a.parquet")
    return ad.read_parquet(folder / "a.parquet")


def files(folder, count):
    for i in range(count):
        (folder / f"{i}.txt").write_text("line\n")
    return ad.read_text(folder / "*.txt")


def tar_of(folder, names):
    with tarfile.open(folder / "a.tar", "w") as tar:
        for name in names:
            member = tarfile.TarInfo(name)
            member.size = 100
            tar.addfile(member, io.BytesIO(bytes(100)))
    return ad.read_webdataset(folder / "a.tar")


def tar_members(folder, count):
    return tar_of(folder, (f"{i // 2}.{'ab'[i % 2]}" for i in range(count)))


def tar_members_of_one_sample(folder, count):
    return tar_of(folder, (f"a.{i}" for i in range(count)))


SMALLER_COUNTS = {
    csv_columns: 2_000,
    csv_typed_columns: 2_000,
    csv_repeated_names: 2_000,
    csv_stray_quotes: 20_000,
    parquet_columns: 500,
    files: 500,
    tar_members: 5_000,
    tar_members_of_one_sample: 5_000,
}


def cpu_seconds(ds):
    start = time.process_time()
    for _ in ds:
        pass
    return time.process_time() - start


def measure(make, count):
    with tempfile.TemporaryDirectory() as small, tempfile.TemporaryDirectory() as large:
        pair = make(Path(small), count), make(Path(large), 10 * count)
        rounds = [[cpu_seconds(ds) for ds in pair] for _ in range(ROUNDS)]
    return map(min, zip(*rounds, strict=True))


def main(names):
    known = {make.__name__: make for make in SMALLER_COUNTS}
    if unknown := set(names) - set(known):
        sys.exit(f"{', '.join(sorted(unknown))} is not one of {', '.join(known)}")
    print("| What grows | Count | ms | ms for ten times as many | Ratio |\n|---|---|---|---|---|")
    worst = 0
    for name in names or known:
        count = SMALLER_COUNTS[known[name]]
        small, large = measure(known[name], count)
        worst = max(worst, large / small)
        print(
            f"| {name} | {count:,} | {small * 1e3:.0f} | {large * 1e3:.0f} | {large / small:.1f} |"
        )
    return int(worst > TARGET)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))

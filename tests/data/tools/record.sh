#!/bin/bash
# Writes the files beside it. Needs GNU tar, bsdtar, xz, pixz, bzip2, pbzip2, zstd and pzstd.
set -eu
out=$(cd "$(dirname "$0")" && pwd)
work=$(mktemp -d)
trap 'rm -r "$work"' EXIT
cd "$work"

seq 30000 | sed 's/.*\(..\)$/1000\1/' > lines
zstd -q --long=31 < lines > "$out/long.txt.zst"
pzstd -q -c lines > "$out/pzstd.txt.zst"
xz -T2 --block-size=50000 --check=sha256 < lines > "$out/blocks.txt.xz"
bzip2 -1 < lines > "$out/bzip2.txt.bz2"
pbzip2 -b1 -c lines > "$out/pbzip2.txt.bz2"

long=d/$(printf 'n%.0s' {1..120})
mkdir d
echo one > d/0.jpg
echo two > d/0.txt
echo three > $'d/caf\xe9.txt'
short=(d/0.jpg d/0.txt $'d/caf\xe9.txt')
tar --format=v7 -czf "$out/short-gnu-v7.tgz" "${short[@]}"
bsdtar --format=v7 -cjf "$out/short-bsd-v7.tbz" "${short[@]}"
bsdtar --format=ustar -cJf - "${short[@]}" | cat > "$out/short-bsd-padded.txz"
tar -Ipixz -cf "$out/short-pixz.tar.xz" "${short[@]}"

# Thirty regions need more than one block of the old map. The file ends in a hole.
for i in {1..30}; do
    printf '%s' "$i" | dd of="$long.bin" bs=16384 seek="$i" conv=notrunc status=none
done
truncate -s 600000 "$long.bin"
truncate -s 70000 "$long.hole"
echo four > "$long.txt"
ln -s "$long.txt" d/link.txt
gnu() { tar --sort=name --sparse -czf "$out/all-gnu-$1.tgz" "${@:2}" d; }
gnu gnu --format=gnu --label=volume.one
gnu oldgnu --format=oldgnu
gnu dump --format=gnu --listed-incremental=snapshot
gnu pax-dump --format=posix --incremental
gnu pax-0.0 --format=posix --sparse-version=0.0 --label=volume.one
gnu pax-0.1 --format=posix --sparse-version=0.1 --pax-option=comment=global
gnu pax-1.0 --format=posix --sparse-version=1.0
for format in pax paxr gnutar; do
    find d | LC_ALL=C sort | bsdtar --format=$format -nczf "$out/all-bsd-$format.tgz" -T -
done

head -c 12000 lines > 0.big
for format in gnu posix; do
    tar --format=$format -cM -L10 -f first -f second 0.big d/0.txt
    gzip -n < second > "$out/volume-$format.tgz"
done

#!/usr/bin/env bash
# Fails if make update would change anything. It works on a copy, and leaves the tree alone.
set -euo pipefail
cd "$(dirname "$0")/.."

# The build cache is keyed by folder, so the copy is always in the same one.
copy=bin/verify
rm -rf "$copy" && mkdir -p "$copy"
trap 'rm -rf "$copy"' EXIT
sources=(Makefile go.mod go.sum artifacts cmd docs hack internal pkg test)
cp -R "${sources[@]}" "$copy"
make -s -C "$copy" update

for source in "${sources[@]}"; do
  diff -ru "$source" "$copy/$source" || stale=1
done
if [[ -n ${stale-} ]]; then
  echo "The files above are out of date: run make update." >&2
  exit 1
fi

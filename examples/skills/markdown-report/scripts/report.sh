#!/usr/bin/env bash
# report.sh INPUT OUTPUT [OPTION…]: converts Markdown with pandoc, with numbered sections and a table of contents.
set -euo pipefail
[ $# -ge 2 ] || { echo "usage: report.sh INPUT.md OUTPUT.{docx,html,pdf} [pandoc options]" >&2; exit 2; }
input=$1 output=$2
shift 2

pandoc "$input" --output "$output" --standalone --toc --number-sections --metadata "pagetitle=${input%.*}" "$@"
echo "$output: $(wc -c <"$output") bytes"

"""Write the bundled Cell Ontology table: build_ontology.py WHEEL

WHEEL comes from `pip download --no-deps cellxgene-ontology-guide==1.11.1`. The script needs `zstandard`.
"""

import json
import lzma
import sys
import zipfile
from pathlib import Path

import zstandard

WHEEL_MEMBER = "cellxgene_ontology_guide/data/CL-ontology-v2026-03-26.json.zst"
OUTPUT_PATH = Path(__file__).parent.parent / "src/sinc/_labels/cell_ontology.tsv.xz"

with zipfile.ZipFile(sys.argv[1]) as wheel:
    terms = json.load(zstandard.open(wheel.open(WHEEL_MEMBER)))

lines = ["id\tname\tparents\tsynonyms\treplaced_by\n"]
for term, entry in sorted(terms.items()):
    if entry["deprecated"] and not str(entry.get("replaced_by")).startswith("CL:"):
        continue
    parents = sorted(
        ancestor for ancestor, distance in entry["ancestors"].items() if distance == 1 and ancestor in terms
    )
    name = entry["label"].removeprefix("obsolete ")
    fields = term, name, "|".join(parents), "|".join(sorted(entry.get("synonyms", []))), entry.get("replaced_by", "")
    lines.append("\t".join(fields) + "\n")
OUTPUT_PATH.write_bytes(lzma.compress("".join(lines).encode()))

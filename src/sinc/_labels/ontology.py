"""The bundled Cell Ontology: look up the term of a label, and extract a tree for a set of terms from the graph."""

import csv
import lzma
from collections import Counter, defaultdict
from collections.abc import Mapping
from functools import cache, cached_property
from pathlib import Path

from sinc._labels.hierarchy import Hierarchy

_NON_LINEAGE_NAMES = {
    *("cell", "eukaryotic cell", "nucleate cell", "single nucleate cell", "motile cell", "ciliated cell"),
    *("electrically active cell", "electrically responsive cell", "electrically signaling cell", "contractile cell"),
    *("secretory cell", "stuff accumulating cell", "supporting cell", "barrier cell", "lining cell", "blood cell"),
    *("precursor cell", "progenitor cell", "stem cell", "somatic stem cell", "multi fate stem cell"),
    *("phagocyte", "phagocyte (sensu Vertebrata)", "professional antigen presenting cell", "mononuclear leukocyte"),
    *("endo-epithelial cell", "ecto-epithelial cell", "meso-epithelial cell", "columnar/cuboidal epithelial cell"),
    *("secretory epithelial cell", "protein secreting cell", "kidney cell", "cardiocyte", "bone cell"),
}
"""Terms that group cells across lineages, by a property or an organ. They become nodes only if a label names them."""
_MIN_CASE_INSENSITIVE_LENGTH = 6
"""Names with fewer characters are abbreviations, so their letter case must match."""


class Ontology:
    """The "is a" graph of the Cell Ontology. A term is an ID such as "CL:0000084".

    `names` and `parents` map each term that is not obsolete to its name and to its parent terms.
    """

    def __init__(self) -> None:
        with lzma.open(Path(__file__).with_name("cell_ontology.tsv.xz"), "rt", encoding="utf-8") as file:
            rows = list(csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE))
        self.names = {row["id"]: row["name"] for row in rows if not row["replaced_by"]}
        parents = {row["id"]: row["parents"].split("|") for row in rows}
        self.parents = {term: [parent for parent in parents[term] if parent in self.names] for term in self.names}
        self._ancestors: dict[str, frozenset[str]] = {}
        synonym_terms = defaultdict(set)
        for row in rows:
            for synonym in (row["name"], *row["synonyms"].split("|")):
                synonym_terms[_normalize_name(synonym)].add(row["replaced_by"] or row["id"])
        self._terms = {synonym: min(terms) for synonym, terms in synonym_terms.items() if synonym and len(terms) == 1}
        self._terms |= {_normalize_name(name): term for term, name in self.names.items()}
        self._terms |= {_normalize_name(row["id"]): row["replaced_by"] or row["id"] for row in rows}

    def find_term(self, label: str) -> str:
        """Return the term for a `label` that is an ID, a name or an unambiguous exact synonym, and "" otherwise."""
        term = self._terms.get(_normalize_name(label.replace("CL_", "CL:")), "")
        return term if term in self.names else ""

    def get_ancestors(self, term: str) -> frozenset[str]:
        """Return `term` and all of its ancestors."""
        if term not in self._ancestors:
            self._ancestors[term] = frozenset([term]).union(*map(self.get_ancestors, self.parents[term]))
        return self._ancestors[term]

    @cached_property
    def descendant_counts(self) -> Counter[str]:
        """The number of descendants of each term, including itself."""
        return Counter(ancestor for term in self.names for ancestor in self.get_ancestors(term))

    def build_hierarchy(self, terms: Mapping[str, str]) -> Hierarchy:
        """Build a tree for the labels that `terms` maps to their terms.

        A term's node is named after its label if it has exactly one, and after the term otherwise.
        """
        label_counts = Counter(terms.values())
        node_names = self.names | {term: label for label, term in terms.items() if label_counts[term] == 1}
        parents = {label: node_names[term] for label, term in terms.items() if label != node_names[term]}
        clades = self._select_clades(terms)
        for clade, term in clades.items():
            if supersets := [other for other in clades if clade < other]:
                parents[node_names[term]] = node_names[clades[min(supersets, key=len)]]
        return Hierarchy(parents, terms=dict(terms))

    def _select_clades(self, terms: Mapping[str, str]) -> dict[frozenset[str], str]:
        """Select sets of the labels' `terms` that are pairwise nested or disjoint, and map each to its ancestor term.

        A term can have several parents, so the sets under two terms can overlap. The labels' terms take precedence. The
        other ancestors follow from general to specific, and are skipped if they overlap a selected set.
        """
        label_terms = set(terms.values())
        descendants = defaultdict(set)
        for term in label_terms:
            for ancestor in self.get_ancestors(term):
                descendants[ancestor].add(term)

        clades: dict[frozenset[str], str] = {}
        for term in sorted(label_terms, key=lambda term: (self.descendant_counts[term], term)):
            # A label's clade contains each smaller clade either entirely or not at all.
            excluded = [clade for clade in clades if not clade <= descendants[term]]
            clades[frozenset(descendants[term].difference(*excluded) | {term})] = term
        for term in sorted(descendants.keys() - label_terms, key=lambda term: (-self.descendant_counts[term], term)):
            clade, name = frozenset(descendants[term]), self.names[term]
            is_candidate = 1 < len(clade) < len(label_terms) and name not in _NON_LINEAGE_NAMES and name not in terms
            is_compatible = all(clade <= other or other <= clade or clade.isdisjoint(other) for other in clades)
            if is_candidate and is_compatible and clades.get(clade) not in label_terms:
                clades[clade] = term  # Of several terms with one clade, the most specific comes last and is kept.
        return clades


def _normalize_name(name: str) -> str:
    """Collapse the whitespace in `name`, and fold its case unless it is short enough to be an abbreviation."""
    name = " ".join(name.split())
    return name.casefold() if len(name) >= _MIN_CASE_INSENSITIVE_LENGTH else name


load_ontology = cache(Ontology)

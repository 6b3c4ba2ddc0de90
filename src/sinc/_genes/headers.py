"""The headers of numeric columns that a table of counts has besides its counts."""

import re

_GENE_PROPERTIES = (
    "entrez|ncbi|hgnc|mgi|omim|gene|id|tax|chr|chrom|chromosome|seqname|start|end|stop|strand|length|len|width"
    "|(?-i:gc)|gc.?content|percent.?gc|base.?mean|ave.?expr|log2?.?(?:fc|fold.?change|cpm)|lfcse|p.?val(?:ue)?|padj|fdr"
)
_QUALIFIERS = "transcript|tx|exon|exonic|effective|eff|position|pos|name|scaffold|bp|percent|percentage|number|adj"
GENE_ANNOTATION_PATTERN = re.compile(
    rf"(?:[\W_]*(?:{_QUALIFIERS}))*[\W_]*(?:{_GENE_PROPERTIES})s?(?:[\W_]*(?:{_GENE_PROPERTIES}|{_QUALIFIERS})s?)*\W*",
    re.IGNORECASE,
)
"""Matches the header of an ID, a coordinate or a statistic of genes, such as `entrezgene_id` or `Gene start (bp)`."""
SAMPLE_ANNOTATION_PATTERN = re.compile(
    r"(?:age|sex|gender|label|class|batch|cluster|group|condition|diagnosis|status|stage|grade|time|donor|patient"
    r"|subject|sample|replicate|n_?(?:count|feature|gene))s?(?:[ _.](?:id|rna|index))?",
    re.IGNORECASE,
)
"""Matches the header of a property of samples, such as `age` or `nCount_RNA`. None of these is a gene's symbol."""

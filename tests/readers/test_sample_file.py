import gzip
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from commands import run_command

import sinc

pytestmark = pytest.mark.filterwarnings("ignore:The model has not beaten chance")  # The studies are very small.

GENES = [f"ENSG{index:011}.2" for index in range(1, 31)]
COUNTS = pd.DataFrame(np.random.default_rng(0).integers(1, 900, (6, 30)) * 2, [f"S{n}" for n in range(1, 7)], GENES)
COUNTS.iloc[3:, :5] *= 20
SHEET = pd.DataFrame({"sample": COUNTS.index, "label": list("aaabbb")})
TRANSCRIPTS = {f"ENST{2 * n + half:011}.4": gene for n, gene in enumerate(GENES) for half in (0, 1)}


def format_rows(header, pattern, counts):
    return header + "".join(pattern.format(name=name, count=count) + "\n" for name, count in counts.items())


def split_into_transcripts(counts):
    return {transcript: counts[gene] // 2 for transcript, gene in TRANSCRIPTS.items()}


def format_htseq(counts):
    return format_rows("", "{name}\t{count}", counts) + "__no_feature\t500\n__ambiguous\t7\n"


def format_star(counts, forward_fraction=0.02):
    text = "N_unmapped\t9\t9\t9\nN_multimapping\t8\t8\t8\nN_noFeature\t1\t90000\t2\nN_ambiguous\t3\t2\t1\n"
    for gene, count in counts.items():
        forward = round(count * forward_fraction)
        text += f"{gene}\t{count + 1}\t{forward}\t{count - forward * (forward_fraction > 0.1)}\n"
    return text


def format_salmon(counts):
    return format_rows(
        "Name\tLength\tEffectiveLength\tTPM\tNumReads\n", "{name}\t900\t750.5\t1.25\t{count}.000", counts
    )


def format_kallisto(counts):
    return format_rows("target_id\tlength\teff_length\test_counts\ttpm\n", "{name}\t900\t750.5\t{count}\t1.25", counts)


def format_rsem_genes(counts):
    header = "gene_id\ttranscript_id(s)\tlength\teffective_length\texpected_count\tTPM\tFPKM\n"
    return format_rows(header, "{name}\tt1,t2\t900\t750.5\t{count}.00\t1.25\t2.5", counts)


def format_rsem_isoforms(counts):
    header = "transcript_id\tgene_id\tlength\teffective_length\texpected_count\tTPM\tFPKM\tIsoPct\n"
    pairs = {f"{transcript}\t{TRANSCRIPTS[transcript]}": n for transcript, n in split_into_transcripts(counts).items()}
    return format_rows(header, "{name}\t900\t750.5\t{count}.00\t1.25\t2.5\t50", pairs)


def format_gdc(counts):
    header = "# gene-model: GENCODE v36\ngene_id\tgene_name\tgene_type\tunstranded\tstranded_first\tstranded_second\n"
    return format_rows(header + "N_unmapped\t\t\t9\t9\t9\n", "{name}\tG{name}\tlncRNA\t{count}\t1\t{count}0", counts)


def format_featurecounts(counts):
    header = '# Program:featureCounts v2; Command:"featureCounts"\nGeneid\tChr\tStart\tEnd\tStrand\tLength\tx/in.bam\n'
    return format_rows(header, "{name}\t1;1\t1;5\t3;9\t+;+\t8\t{count}", counts)


FORMATTERS = {
    "{}.htseq.counts": format_htseq,
    "{}.htseq.counts.gz": format_htseq,
    "{}.txt": lambda counts: format_rows("", "{name}\t{count}", counts) + "no_feature\t5\nalignment_not_unique\t3\n",
    "{}.tsv": lambda counts: format_rows("", "{name}\tG{name}\t\t{count}", counts) + "__no_feature\t\t\t5\n",
    "{}.csv": lambda counts: format_rows("gene,count\n", "{name},{count}", counts),
    "{}/counts.txt": format_htseq,
    "{}ReadsPerGene.out.tab": format_star,
    "{}/star/ReadsPerGene.out.tab": format_star,
    "{}/quant.genes.sf": format_salmon,
    "{}/quant.sf.gz": lambda counts: format_salmon(split_into_transcripts(counts)),
    "{}/abundance.tsv": lambda counts: format_kallisto(split_into_transcripts(counts)),
    "{}.genes.results": format_rsem_genes,
    "{}.isoforms.results": format_rsem_isoforms,
    "{}.rna_seq.augmented_star_gene_counts.tsv": format_gdc,
    "{}.star_gene_counts.csv": lambda counts: (
        format_gdc(counts).replace("gene_id\tgene_name", "Gene ID\tGene Name").replace("\t", ";")
    ),
    "{}.featureCounts.txt": format_featurecounts,
}


def write_file(name, text):
    path = Path("out", name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(gzip.compress(text.encode()) if name.endswith(".gz") else text.encode())
    return path


def write_cohort(pattern, formatter=None):
    return [
        write_file(pattern.format(name), (formatter or FORMATTERS[pattern])(counts))
        for name, counts in COUNTS.iterrows()
    ]


def assert_counts(adata, expected=COUNTS):
    pd.testing.assert_frame_equal(adata.to_df(), expected, check_index_type=False, check_column_type=False)


@pytest.mark.parametrize(
    ("name", "sample", "gene_count", "first_count"),
    [
        ("quant.genes.sf", "failing", 39, 4392),
        ("rsem.genes.results", "rsem", 39, 4392),
        ("gdc_star_gene_counts.tsv", "gdc_star_gene_counts", 34, 4392),
        ("one.htseq.counts", "one", 40, 4392),
        ("one.ReadsPerGene.out.tab", "one", 36, 4338),
    ],
)
def test_real_tool_output_is_read_as_one_sample(shared_directory, name, sample, gene_count, first_count):
    counts = sinc.read_counts(shared_directory / "failing" / name).to_df()
    assert counts.shape == (1, gene_count)
    assert counts.at[sample, "ENSG00000000003.13"] == first_count


@pytest.mark.parametrize("pattern", FORMATTERS)
def test_file_list_and_directory_with_auxiliary_files_are_read(pattern):
    files = write_cohort(pattern)
    assert_counts(sinc.read_counts(files, transcripts=TRANSCRIPTS))
    write_file("S1/logs/Log.final.out", "Number of input reads |\t100\nUniquely mapped |\t90\n")
    write_file("S1/aux_info/ambig_info.tsv", "UniqueCount\tAmbigCount\n" + "5\t3\n" * 99)
    write_file("S1/aux_info/fld.gz", "\0\1\2")
    write_file("index/chrNameLength.txt", "chr1\t900\nchr2\t800\nchr3\t700\n")
    write_file("S1.txt.summary", "Status\tin.bam\nAssigned\t5\n")
    write_file("._S1.counts", "\0")
    COUNTS.T.to_csv("out/merged.csv")
    SHEET.assign(age=50).to_csv("out/sheet.csv", index=False)
    adata = sinc.read_counts("out", "out/sheet.csv", transcripts=TRANSCRIPTS)
    assert_counts(adata)
    assert adata.obs["label"].tolist() == list("aaabbb")
    adata.write_h5ad("cohort.h5ad")


@pytest.mark.parametrize("pattern", [pattern for pattern in FORMATTERS if "/star/" not in pattern])
def test_single_sample_is_named_after_its_file(pattern):
    assert_counts(sinc.read_counts(write_cohort(pattern)[0], transcripts=TRANSCRIPTS), COUNTS[:1])


@pytest.mark.parametrize(
    ("pattern", "sheet"),
    [
        ("{}_L001_counts.txt", SHEET),
        ("GSM12{0[1]}_{0}_raw.txt", SHEET),
        ("counts_{}.txt", SHEET),
        ("{}_quant/counts.txt", SHEET),
        ("{}.txt", pd.concat([SHEET.assign(lane=1), SHEET.assign(lane=2)])),
        ("f{0[1]}/u{0[1]}.htseq.counts.gz", {"File Name": "u{}.htseq.counts.gz", "Sample ID": "S{}"}),
        ("f{0[1]}/u{0[1]}.htseq.counts.gz", {"File ID": "f{}", "Sample ID": "S{}"}),
        ("r{0[1]}/counts.txt", {"names": "S{}", "files": "/elsewhere/r{}/counts.txt"}),
    ],
)
def test_samples_take_their_names_from_the_sheet(pattern, sheet):
    if isinstance(sheet, dict):
        sheet = SHEET[["label"]].assign(**{key: [text.format(n) for n in range(1, 7)] for key, text in sheet.items()})
    write_cohort(pattern, format_htseq)
    adata = sinc.read_counts("out", sheet[::-1])
    assert_counts(adata)
    assert adata.obs["label"].tolist() == list("aaabbb")


def test_unlisted_file_is_not_matched_by_directory_or_prefix():
    path = write_file("b/S9.counts", format_htseq(COUNTS.iloc[0]))
    with pytest.raises(ValueError, match="no row for 'S9'"):
        sinc.read_counts(path, SHEET.assign(batch=1))
    files = [write_file(name, format_htseq(COUNTS.iloc[0])) for name in ("S1.counts", "S2_old.counts")]
    with pytest.raises(ValueError, match="no row for 'S2_old'"):
        sinc.read_counts(files, SHEET)


@pytest.mark.parametrize(
    ("forward_fractions", "column"),
    [([0.5, 0.52], 1), ([0.97, 0.95], 2), ([0.02, 0.02, 0.25], 3), ([0.02, 0.97], 1), ([0.02] * 5 + [0.5], 1)],
)
def test_all_star_files_use_the_same_strand_column(forward_fractions, column):
    files = [
        write_file(f"S{n}_ReadsPerGene.out.tab", format_star(COUNTS.iloc[n], fraction))
        for n, fraction in enumerate(forward_fractions)
    ]
    expected = [pd.read_csv(file, sep="\t", header=None)[column][4:] for file in files]
    np.testing.assert_array_equal(sinc.read_counts("out").X, expected)


def test_salmon_decimals_are_not_thousands_separators():
    text = format_salmon({"a": 5, "b": 70, "c": 4}).replace("4.000", "4.392")
    assert sinc.read_counts(write_file("S1/quant.genes.sf", text)).X.tolist() == [[5, 70, 4.392]]


def test_genes_missing_from_one_file_are_dropped_and_logged(caplog):
    write_cohort("{}.htseq.counts")
    Path("out/S2.htseq.counts").unlink()
    other_release = COUNTS.loc["S2"].iloc[:1:-1].rename(lambda gene: gene.replace(".2", ".3"))
    write_file("S2.genes.results", format_rsem_genes(other_release))
    assert_counts(sinc.read_counts("out"), COUNTS.iloc[:, 2:])
    assert "left out 2 genes that some files lack" in caplog.text


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("S7.counts", format_htseq(COUNTS.iloc[0, :5]), "Only 5 genes are in every file"),
        ("S7/quant.sf", "", "S7/quant.sf contains no table"),
        ("S7.txt", format_htseq(COUNTS.iloc[0]).replace(f"{GENES[2]}\t", f"{GENES[2]}\t?x"), "line 3, has"),
        ("S7.genes.results", format_rsem_genes({"a": 5, "b": 70, "c": 4.392}).replace(".00", ""), "thousands"),
        ("S1_ReadsPerGene.out.tab", format_star(COUNTS.iloc[0]), "Several files give the sample name 'S1'"),
        ("again/S1.htseq.counts", format_htseq(COUNTS.iloc[0]), "Several files give the sample name 'S1'"),
        ("all.genes.results", format_rsem_genes(pd.concat([COUNTS.iloc[0]] * 2)), "holds several samples"),
    ],
    ids=["truncated", "empty", "not a number", "thousands separator", "two tools", "duplicate", "concatenated"],
)
def test_invalid_file_in_directory_raises(name, text, message):
    write_cohort("{}.htseq.counts")
    write_file(name, text)
    with pytest.raises(ValueError, match=message):
        sinc.read_counts("out")


@pytest.mark.parametrize("pattern", ["{}/quant.sf.gz", "{}/abundance.tsv"])
def test_transcript_counts_require_a_matching_table(pattern):
    write_cohort(pattern)
    with pytest.raises(ValueError, match=r"counts transcripts .* transcripts="):
        sinc.read_counts("out")
    with pytest.raises(ValueError, match="only 1 of the 60 transcripts"):
        sinc.read_counts("out", transcripts=dict([*TRANSCRIPTS.items()][:1]))


def test_sample_with_gene_and_transcript_files_is_read_once():
    for pattern in ("{}/quant.sf.gz", "{}/quant.genes.sf"):
        write_cohort(pattern)
    assert_counts(sinc.read_counts("out"))
    assert_counts(sinc.read_counts("out", transcripts=TRANSCRIPTS))


PAIRS = pd.DataFrame({"transcript": list(TRANSCRIPTS), "gene": list(TRANSCRIPTS.values())})
UNVERSIONED_PAIRS = PAIRS.assign(transcript=PAIRS["transcript"].str[:-2])


@pytest.mark.parametrize(
    "table",
    [
        PAIRS,
        PAIRS.set_index("transcript"),
        PAIRS.set_index("transcript")["gene"],
        UNVERSIONED_PAIRS,
        UNVERSIONED_PAIRS.assign(transcript=UNVERSIONED_PAIRS["transcript"] + ".9"),
        PAIRS.to_csv(sep="\t", header=False, index=False),
        PAIRS.assign(bare=UNVERSIONED_PAIRS["transcript"]).iloc[:, ::-1].to_csv(),
    ],
    ids=["frame", "indexed", "series", "no versions", "other versions", "no header", "BioMart"],
)
@pytest.mark.parametrize("suffix", ["", "|x|-|-|A-201|A|900|lncRNA|"], ids=["plain", "piped"])
def test_transcript_table_variants_give_the_same_counts(table, suffix):
    write_cohort(
        "{}/quant.sf",
        lambda counts: format_salmon({name + suffix: n for name, n in split_into_transcripts(counts).items()}),
    )
    assert_counts(
        sinc.read_counts("out", transcripts=write_file("../t2g.txt", table) if isinstance(table, str) else table)
    )


def test_gencode_and_rsem_need_no_transcript_table():
    piped = {
        f"{name}|{TRANSCRIPTS[name]}|-|-|A-201|A|900|lncRNA|": n
        for name, n in split_into_transcripts(COUNTS.iloc[0]).items()
    }
    assert_counts(sinc.read_counts(write_file("S1/quant.sf", format_salmon(piped))), COUNTS[:1])
    assert_counts(sinc.read_counts(write_cohort("{}.isoforms.results")))


def test_unmapped_transcript_in_count_table_is_dropped_and_logged(caplog):
    table = pd.DataFrame(
        {name: split_into_transcripts(counts) | {"ENST99999999999.1": 5} for name, counts in COUNTS.iterrows()}
    )
    assert_counts(sinc.read_counts(write_file("all.csv", table.to_csv()), transcripts=TRANSCRIPTS))
    assert "left out 1 transcripts" in caplog.text


def test_commands_accept_directories_file_lists_and_transcripts():
    files = " ".join(map(str, write_cohort("{}/abundance.tsv")))
    SHEET.to_csv("sheet.csv")
    PAIRS.to_csv("t2g.csv", index=False)
    options = "--samples sheet.csv --label label --transcripts t2g.csv"
    assert run_command(f"train {files} {options} --method plda -o model.sinc") == 0
    assert sorted(sinc.load("model.sinc").genes.names) == [gene[:-2] for gene in GENES]
    assert run_command(f"evaluate {files} {options} --methods plda --n-folds 3 -o metrics.csv") == 0
    assert pd.read_csv("metrics.csv").query("metric == 'error'")["value"].max() == 0
    for command in (
        f"predict {files} --model model.sinc --transcripts t2g.csv",
        "predict out --model model.sinc --transcripts t2g.csv",
        f"transfer out out {options} --method plda",
    ):
        assert run_command(f"{command} -o out/predictions.csv") == 0
        assert pd.read_csv("out/predictions.csv", index_col=0)["sinc_label"].to_dict() == dict(SHEET.to_numpy())
    assert "transcripts" in run_command("predict out --model model.sinc -o predictions.csv")
    assert "is an input" in run_command(f"train out {options} -o out/S1/abundance.tsv")


def test_transcript_sums_do_not_depend_on_lengths_in_other_samples():
    files = write_cohort("{}/abundance.tsv")
    files[0].write_text(files[0].read_text().replace("750.5", "120.5", 7))
    assert_counts(sinc.read_counts(files, transcripts=TRANSCRIPTS))

from support import (
    assert_raises_unchanged,
    assert_same_predictions,
    compute_accuracy,
    predict_labels,
    rename_genes,
    replace_matrix,
    thin_counts,
)

import sinc


def transfer_to_copy(reference, query, label_key="cell_type", **options):
    query = query.copy()
    sinc.tl.transfer(reference, query, label_key, n_replicates=0, **options)
    return query


def test_transfer_trains_on_the_query_genes_and_leaves_the_reference_unchanged(reference, query):
    panel, before = query[:, 3::8].copy(), reference.copy()
    model = sinc.tl.transfer(reference, panel, "cell_type")
    assert set(model.genes.names) == set(panel.var_names)
    assert compute_accuracy(panel) > 0.8
    assert (list(reference.obs), list(reference.var), list(reference.uns)) == (list(before.obs), [], [])
    assert_same_predictions(predict_labels(query[:, 3::8].copy(), model), panel)


def test_every_method_supports_transfer(small_reference, small_query, any_model):
    assert compute_accuracy(transfer_to_copy(small_reference, small_query[:, ::2], method=any_model.classifier)) > 0.6


def test_query_labels_do_not_affect_the_result(small_reference, query):
    labelled = query[query.obs["cell_type"].isin(small_reference.obs["cell_type"])][::4].copy()
    unlabelled = labelled.copy()
    del unlabelled.obs["cell_type"]
    assert_same_predictions(
        *(transfer_to_copy(small_reference, cells, adapt=True, n_steps=40) for cells in (unlabelled, labelled))
    )


def test_transfer_is_accurate_on_a_shallow_query(reference, query):
    shallow = thin_counts(query, 0.02)
    assert compute_accuracy(transfer_to_copy(reference, shallow)) > 0.85


def test_layer_can_differ_between_reference_and_query(small_reference, small_query):
    layered = replace_matrix(small_reference, small_reference.X.toarray() - 1)
    layered.layers["counts"] = small_reference.X
    assert_same_predictions(
        transfer_to_copy(layered, small_query, layer=("counts", None), n_steps=40),
        transfer_to_copy(small_reference, small_query, n_steps=40),
    )


def test_an_empty_query_gives_empty_results(small_reference, small_query):
    assert transfer_to_copy(small_reference, small_query[:0], adapt=True, n_steps=20).obs["sinc_label"].empty


def test_invalid_arguments_are_rejected(small_reference, small_query):
    unknown_genes = rename_genes(small_query, [f"gene{index}" for index in range(small_query.n_vars)])
    with assert_raises_unchanged(unknown_genes, "shares 0 genes"):
        sinc.tl.transfer(small_reference, unknown_genes, "cell_type")
    with assert_raises_unchanged(small_query, "Did you mean 'donor'"):
        sinc.tl.transfer(small_reference, small_query, "cell_type", batch_key="doner")

"""Draw every plot, with few and with many classes, and every report, for inspection: gallery.py OUTPUT_DIRECTORY."""

import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from harness import silence_sinc

import sinc

LONG_PREFIX = "CD4-positive, alpha-beta memory T cell of the lamina propria, subtype"

silence_sinc()
output_directory = Path(sys.argv[1])
output_directory.mkdir(exist_ok=True)


def save_figure(name: str, axes: object) -> None:
    figure = np.ravel(axes)[0].figure
    figure.savefig(output_directory / f"{name}.png", dpi=90)
    plt.close(figure)


pancreas = sinc.datasets.pancreas()
pancreas.obs["site"] = pancreas.obs["donor"]
studies = {"pancreas": (pancreas, (pancreas.obs["donor"] == "human1").to_numpy())}
for n_classes, effect_sd in ((3, 0.12), (60, 0.25)):
    cells = sinc.datasets.simulate(2400, 400, n_classes=n_classes, dispersion=0.6, effect_sd=effect_sd)
    cells.obs["cell_type"] = cells.obs["label"].cat.rename_categories(lambda name: name.replace("class", LONG_PREFIX))
    cells.obs["site"] = np.repeat(["a", "b", "c", "d"], 600)
    studies[f"{n_classes}_classes"] = cells, np.arange(2400) < 1200

for name, (cells, is_reference) in studies.items():
    reference, query = cells[is_reference].copy(), cells[~is_reference].copy()
    model = sinc.tl.train(reference, "cell_type")
    sinc.tl.predict(query, model)
    for plot in (sinc.pl.confusion, sinc.pl.reliability, sinc.pl.accuracy_by_depth):
        save_figure(f"{name}_{plot.__name__}", plot(query, "cell_type"))
    save_figure(f"{name}_status", sinc.pl.status(query))
    save_figure(f"{name}_scores", sinc.pl.scores(query))
    save_figure(f"{name}_proportions", sinc.pl.proportions(sinc.tl.proportions(query, "site")))
    save_figure(f"{name}_hierarchy", sinc.pl.hierarchy(model))
    save_figure(f"{name}_training_curve", sinc.pl.training_curve(model))
    save_figure(f"{name}_technical_variance", sinc.pl.technical_variance(reference))
    save_figure(f"{name}_explanation", sinc.pl.explanation(sinc.tl.explain(query, model)))
    save_figure(f"{name}_one_cell", sinc.pl.explanation(sinc.tl.explain(query, model, cell=0)))
    sinc.tl.vote(query, "cell_type")
    sinc.pl.report(query, output_directory / f"{name}.html", label_key="cell_type", batch_key="site")

parents = {"CD4 T": "T cell", "CD8 T": "T cell", "T cell": "lymphocyte", "B": "lymphocyte", "monocyte": "myeloid"}
save_figure("nested_hierarchy", sinc.pl.hierarchy(parents))

samples = sinc.datasets.simulate(n_classes=3, dispersion=0.3)
sinc.pp.dispersions(samples, "label")
save_figure("dispersions", sinc.pl.dispersions(samples))
pair_model = sinc.tl.train(samples.copy(), "label", method="ktsp")
save_figure("pairs", sinc.pl.explanation(sinc.tl.explain(samples, pair_model)))
save_figure("comparison", sinc.pl.comparison(sinc.tl.cross_validate(samples, "label", methods="all", n_folds=3)))
sinc.pl.report(samples, output_directory / "methods.html")
options = {"methods": ["svm", "plda", "knn", "cart"]}
table = sinc.tl.cross_validate(samples, "label", n_genes=[10, 40, 160], **options)
save_figure("error_by_genes", sinc.pl.error_by_genes(table))
save_figure("learning_curve", sinc.pl.learning_curve(sinc.tl.learning_curve(samples, "label", **options)))
cohorts = [sinc.datasets.simulate(dispersion=dispersion) for dispersion in (0.1, 0.5, 1)]
tables = [sinc.tl.cross_validate(cohort, "label", **options) for cohort in cohorts]
save_figure("ranking", sinc.pl.ranking(sinc.tl.rank_methods(tables)))

cohort = sinc.datasets.simulate(dispersion=0.5)
sinc.tl.cross_validate(cohort, "label", positive="class 2", methods=["sinc", "elastic-net"])
save_figure("roc", sinc.pl.roc(cohort))
save_figure("precision_recall", sinc.pl.precision_recall(cohort))
sinc.pl.report(cohort, output_directory / "cohort.html")
panel = sinc.tl.select_panel(cohort[1:].copy(), "label", n_genes=20, positive="class 2")
save_figure("panel_size", sinc.pl.panel_size(panel))
sinc.tl.predict(patient := cohort[:1].copy(), panel.model)
sinc.pl.report(patient, output_directory / "patient.html", sample=patient.obs_names[0], model=panel.model)

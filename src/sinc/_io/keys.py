"""The keys under which sinc writes results into an AnnData."""

from dataclasses import dataclass

_SCORE_COLUMNS = ("confidence", "concordance", "novelty", "doublet")
PREDICTION_COLUMNS = (
    "label",
    *_SCORE_COLUMNS,
    "status",
    "candidates",
    "depth",
    "resolved",
    "ontology_id",
    "status_reason",
)
VOTE_COLUMNS = ("vote", "vote_share", "vote_novel", "verdict")
RESERVED_COLUMNS = (*PREDICTION_COLUMNS, *VOTE_COLUMNS, "in_training")
MATRICES = ("probabilities", "embedding")
FRACTION_TABLES = ("fractions", "group_fractions")
"""The tables of a deconvolution: of the classes, and of the inner nodes of their tree."""

# The keys of `uns[prefix]`.
MODEL = "model"
PREDICTION = "prediction"
CLASSES = "classes"
HARMONIZATION = "harmonization"
CLUSTERS = "clusters"
DECONVOLUTION = "deconvolution"
CROSS_VALIDATION = "cross_validation"


@dataclass(frozen=True)
class ResultKeys:
    """The keys for one value of `key_added`. `keys["label"]` is "sinc_label" if `prefix` is "sinc"."""

    prefix: str

    def __post_init__(self) -> None:
        if not isinstance(self.prefix, str) or not self.prefix or "/" in self.prefix:
            raise ValueError(f'key_added must be a string without slashes, such as "sinc"; got {self.prefix!r}.')

    def __getitem__(self, result: str) -> str:
        return f"X_{self.prefix}" if result == "embedding" else f"{self.prefix}_{result}"

    def get_color_key(self, result: str) -> str:
        """Return the key in `uns` where scanpy looks for the colors of the column of `result`."""
        return f"{self[result]}_colors"

    def get_projection_key(self, embedding_key: str) -> str:
        """Return the key in `obsm` of the projection into `embedding_key`: "X_sinc_umap" for "X_umap"."""
        return f"X_{self.prefix}_{embedding_key.removeprefix('X_')}"

    def get_out_of_fold_keys(self, setting: str) -> tuple[str, str]:
        """Return the keys in `obs` and in `obsm` of one cross-validated `setting`."""
        return f"{self.prefix}_cv_{setting}", f"{self.prefix}_cv_{setting}_probabilities"

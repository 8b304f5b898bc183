"""The rows of the tables: ablations of the defaults, and each paper's method."""

from dataclasses import dataclass

from benchmarks.accuracy.runs import DetectionMethod

DEFAULT, LIGHTGBM = "idscore's defaults", "LightGBM"
WITH_CONTENT = ("CSIC 2010", "USTC-TFC2016", "ADFA-LD")
NO_TREE = {"maxDepth": 0}
NO_NOVELTY = {"novelty": False}

ABLATIONS = {
    DEFAULT: DetectionMethod(),
    "z-score fusion": DetectionMethod(detector={"fusion": "zscore"}),
    "No novelty": DetectionMethod(detector=NO_NOVELTY),
    "No tree": DetectionMethod(tree=NO_TREE),
    "Behavioural features alone": DetectionMethod(dataset={"features": "behavioural"}),
    "Content alone": DetectionMethod(dataset={"features": "content"}),
    "Benign rows alone": DetectionMethod(benign_only=True),
}


def select_ablations(data_set_name: str) -> dict[str, DetectionMethod]:
    """Return the ablations that apply to a data set. Feature ablations need one with payloads."""
    return {
        name: method
        for name, method in ABLATIONS.items()
        if data_set_name in WITH_CONTENT or "features" not in method.dataset
    }


@dataclass(frozen=True)
class PublishedMethod:
    """A paper's method, the data set that it runs on here, and its published result."""

    name: str
    data: str
    published: str
    method: DetectionMethod


def _build_single_model_method(candidate: str, **model: object) -> DetectionMethod:
    settings = {"candidates": [candidate], "selection": {"method": "all"}, **model}
    return DetectionMethod(tree=NO_TREE, model=settings, detector=NO_NOVELTY)


_BDHDLS = DetectionMethod(
    dataset={"ngrams": {"kinds": [{"size": 3}]}},
    tree={"clusters": 3, "maxNodes": 6},
    model={
        "candidates": ["fc", "cnn", "lstm"],
        "selection": {"method": "all"},
        "epochs": 4,
        "gpus": 1,
        "budget": 100_000,
    },
    detector={"fusion": "zscore", **NO_NOVELTY},
)
_ON_ISCX = "2.5 points more recall than one CNN-RNN, on ISCX2012"

PAPERS = [
    PublishedMethod("BDHDLS", "CSIC 2010", _ON_ISCX, _BDHDLS),
    PublishedMethod("BDHDLS", "CICIDS2017", "About 2 points more recall than one CNN-RNN", _BDHDLS),
    PublishedMethod(
        "SAE-ELM", "NSL-KDD", "95.64% accuracy, on its own split", _build_single_model_method("sae-elm")
    ),
    PublishedMethod(
        "SAE-ELM", "UNSW-NB15", "99.42% accuracy, on its own split", _build_single_model_method("sae-elm")
    ),
    PublishedMethod(
        "Grey wolves, then FC",
        "UNSW-NB15",
        "97.02% accuracy, without normal traffic",
        _build_single_model_method("fc", selection={"method": "wolves"}),
    ),
    PublishedMethod(
        "Firefly CNN",
        "NSL-KDD",
        "96.67% accuracy, on what its row counts show to be KDD'99",
        _build_single_model_method("cnn", cnn={"searchTrials": 12}, epochs=4, budget=20_000, gpus=1),
    ),
    PublishedMethod(
        "Forest importance, then fuzzy c-means",
        "UNSW-NB15",
        "97.2% accuracy, on several data sets united",
        _build_single_model_method("fuzzy", selection={"method": "forest", "keep": 12}),
    ),
]

"""predict: classify files and folders."""

from dataclasses import dataclass

from mv3d.datasets.collections import named_files
from mv3d.errors import UsageError
from mv3d.inference.classifier import Classifier, Prediction
from mv3d.preprocess.preprocessor import Fault, Refusal
from mv3d.settings import PredictSettings
from mv3d.settings.keywords import with_keywords


@dataclass(frozen=True)
class PredictResult:
    predictions: list[Prediction]
    calibrated: bool
    failures: list[Refusal]


@with_keywords(PredictSettings)
def predict(settings: PredictSettings) -> PredictResult:
    """Classify files and folders. A bad file is listed, and does not stop the rest."""
    if not settings.meshes:
        raise UsageError("Name at least one mesh, or a folder of them, after the run.")
    model = Classifier(settings.run, settings.device, settings.up, settings.units)
    predictor, predictions, failures = model.predictor, [], []
    files = named_files(settings.meshes, bool(predictor.engine.job.cloud_size))
    for (name, file), outcome in zip(files.items(), predictor.of_files([*files.values()], settings), strict=True):
        if isinstance(outcome, Fault):
            failures.append(
                Refusal(name, outcome.cause if any(file.stamp) else "there is no such file. Check its name.")
            )
        else:
            predictions.append(model.prediction(name, predictor.with_sizes(outcome, [name]), settings.top))
    return PredictResult(predictions, model.run.temperature is not None, failures)

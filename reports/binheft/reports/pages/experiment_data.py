"""An experiment as JSON and CSV."""

from dataclasses import asdict
from typing import Any

from binheft.model.experiment import Artifact, Effect, Experiment, Variant
from binheft.model.ledger import METRICS
from binheft.model.memory import MEMORY_METRICS
from binheft.reports.document import Cell
from binheft.reports.pages.memory import changes_json, metrics_json
from binheft.reports.pages.strings import strings_data


def experiment_data(experiment: Experiment) -> dict[str, Any]:
    return {
        "toolchain": experiment.toolchain,
        "checksums_agree": experiment.checksums_agree,
        "variants": [_variant(variant) for variant in experiment.variants],
        "effects": [_effect(effect) for effect in experiment.effects],
        "interaction": experiment.interaction,
        "predictions": [asdict(prediction) for prediction in experiment.predictions],
        "doc_strings": strings_data(experiment.doc_strings) if experiment.doc_strings else None,
    }


def experiment_records(experiment: Experiment) -> list[dict[str, Cell]]:
    """A row for each variant: its linked file's totals and the medians of its runs."""
    names = (*METRICS, "exports", *MEMORY_METRICS)
    return [
        {"variant": variant.name, **{name: variant.figures.get(name) for name in names}}
        for variant in experiment.variants
    ]


def _variant(variant: Variant) -> dict[str, Any]:
    return {
        "name": variant.name,
        "flags": variant.flags,
        "optimisation": variant.optimisation or None,
        "artifacts": [_artifact(artifact) for artifact in variant.artifacts],
        "exports": variant.exports,
        "metrics": metrics_json(variant.measurement.metrics),
        "resident": variant.resident,
        "system": variant.measurement.system or None,
        "not_run": variant.measurement.not_run,
        "checksum": variant.checksum,
    }


def _artifact(artifact: Artifact) -> dict[str, Any]:
    return {**asdict(artifact), "path": str(artifact.path)}


def _effect(effect: Effect) -> dict[str, Any]:
    return {
        "name": effect.name,
        "totals": effect.totals,
        "lost_exports": list(effect.lost_exports),
        "place": asdict(effect.place) if effect.place else None,
        "metrics": changes_json(effect.memory.changes) if effect.memory else {},
    }

"""An experiment's answer, in words."""

from binheft.model.experiment import GC_DATA, NO_DOCS, Effect, Experiment
from binheft.model.units import format_size
from binheft.reports.pages.memory import format_metric
from binheft.reports.pages.titles import TITLES
from binheft.reports.text import in_a_sentence

_USUAL_FOCUS = ("file", "global_data", "private")


def headline(experiment: Experiment) -> str:
    if experiment.checksums_agree is False:
        return "The variants print different checksums, so they do not compute the same thing."
    if not experiment.matrix:
        useless = [effect.name for effect in experiment.effects if effect.exports_nothing]
        warning = f"With {_listed(useless)} it exports none of its API." if useless else ""
        useful = [effect for effect in experiment.effects if not effect.exports_nothing]
        if not useful:
            return warning
        effect = max(useful, key=lambda effect: abs(effect.totals["file"]))
        subject = experiment.change or f"Against {experiment.variants[0].name}, {effect.name}"
        return f"{subject} {_changes(experiment, effect)}. {warning}".strip()
    data, docs = experiment.effect(GC_DATA), experiment.effect(NO_DOCS)
    sentences = [f"Data elimination {_saving(data)}{_place(data)}"] if data else []
    if experiment.missed:
        missed = format_size(experiment.missed)
        sentences[0] += f", though the baseline seems to have {missed} that is unreferenced"
    if docs:
        sentences.append(f"Compiling out doc strings {_saving(docs)}{_private(docs)}")
    if experiment.doc_strings and (left := experiment.doc_strings.total("survived")):
        sentences[-1] += f", but {format_size(left)} of their text stays"
    return " ".join(f"{sentence}." for sentence in sentences)


def _saving(effect: Effect) -> str:
    delta = effect.totals["global_data"]
    if not delta:
        return "saves no data"
    return f"{'saves' if delta < 0 else 'adds'} {format_size(abs(delta))} of data"


def _place(effect: Effect) -> str:
    place, delta = effect.place, effect.totals["global_data"]
    # A place that changed far more than the whole has mostly lost its data to another section.
    if not place or place.delta * delta <= 0 or abs(place.delta) > 2 * abs(delta):
        return ""
    where = f"{place.section} of {place.library}" if place.library else place.section
    if abs(place.delta) > abs(delta):
        return f", with {format_size(place.delta, signed=True)} in {where}"
    # Rounded down, so that "all" is never claimed for nearly all.
    share = "all" if place.delta == delta else f"{100 * place.delta // delta}%"
    return f", {share} of it in {where}"


def _private(effect: Effect) -> str:
    change = effect.memory.changes.get("private") if effect.memory else None
    if not effect.memory or not change or not change.changed:
        return ""
    wine = " under wine" if effect.memory.after.system == "wine" else ""
    same_way = (change.delta < 0) == (effect.totals["global_data"] < 0) and effect.totals[
        "global_data"
    ]
    verb = "" if same_way else "saves " if change.delta < 0 else "adds "
    return f" and {verb}{format_size(abs(change.delta))} of private memory{wine}"


def _changes(experiment: Experiment, effect: Effect) -> str:
    before = experiment.variants[0].figures
    after = next(v for v in experiment.variants[1:] if v.name == effect.name).figures
    judged = effect.memory.changes if effect.memory else {}
    moved: dict[str, list[str]] = {"lowers": [], "raises": []}
    for name in experiment.focus or _USUAL_FOCUS:
        if name not in before or name not in after or (name in judged and not judged[name].changed):
            continue
        if delta := after[name] - before[name]:
            amount = f"{abs(delta):,}" if name == "exports" else format_metric(name, abs(delta))
            words = in_a_sentence(TITLES[name])
            moved["lowers" if delta < 0 else "raises"].append(f"{words} by {amount}")
    clauses = [f"{verb} {_listed(items)}" for verb, items in moved.items() if items]
    if clauses:
        return ", and ".join(clauses)
    if effect.memory:
        return "makes no difference that stands out from the noise"
    return "changes no size that matters here, and was not run"


def _listed(items: list[str]) -> str:
    return " and ".join(filter(None, (", ".join(items[:-1]), items[-1])))

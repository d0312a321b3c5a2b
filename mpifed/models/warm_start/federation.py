"""Spreading a run's data over its clients, arranged as the data that `model.init` was trained on.

Saved weights are right only for the same order of columns and classes, the same vocabulary and the same scaling.
"""

from dataclasses import replace

from mpifed.data import cache
from mpifed.data.alignment import with_classes_of, with_columns_of
from mpifed.data.corpus import Corpus, open_corpus
from mpifed.data.federation import Federation, federate
from mpifed.data.leaks.recutting import refuse_other_cut
from mpifed.data.recipe import Learned, Recipe
from mpifed.errors import BadInput, abridged
from mpifed.experiment.schema import Experiment
from mpifed.formats.sheet import column_key
from mpifed.models.warm_start.leaks import refuse_other_split, refuse_seen_samples, with_trained_before
from mpifed.models.warm_start.provenance import Provenance, provenance_of, read_provenance
from mpifed.models.warm_start.weights import starting_file
from mpifed.storage.checkpoint import Checkpoint


def federation_for(experiment: Experiment, corpus: Corpus, own: Checkpoint | None = None) -> Federation:
    """Return the run's federation. A run that has its `own` checkpoint keeps the vocabulary and the scaling in it."""
    resumed = provenance_of(own) if own else Provenance()
    if not experiment.model.init:
        return federate(experiment, corpus, resumed.encoding.get("vocabulary"))

    init = read_provenance(starting_file(experiment.model.init))
    _refuse_other_tokenizer(corpus, init)
    _refuse_other_target_order(experiment.data.label_columns, init)

    if experiment.partition.holds_out:
        refuse_other_cut(corpus.encoding, init.encoding, "model.init")

    latest = resumed if own else init
    vocabulary = latest.encoding.get("vocabulary")
    corpus = _with_column_order(experiment, corpus, init.encoding.get("inputs"))
    corpus = _with_feature_numbers(experiment, corpus, init)
    corpus = _with_known_words(experiment, corpus, vocabulary)
    federation = federate(experiment, corpus, vocabulary)

    if init.trained is not None:
        federation = with_trained_before(federation, init.trained)
        refuse_seen_samples(federation, init.trained, init.sample_digests)
    elif experiment.partition.holds_out:
        refuse_other_split(federation, init, experiment.data.is_generated)

    corpus = with_columns_of(federation.corpus, init.encoding)
    are_classes_listed = isinstance(experiment.data.given_classes, list)
    corpus = with_classes_of(corpus, init.classes, are_classes_listed)
    return _with_standardization(replace(federation, corpus=corpus), latest)


def _refuse_other_tokenizer(corpus: Corpus, init: Provenance) -> None:
    if "vocabulary" not in init.encoding:
        return
    tokenizer = init.encoding["tokenizer"]
    if corpus.encoding.get("tokenizer") not in (None, tokenizer):
        raise BadInput(f'model.init reads {tokenizer}. Set data.tokenizer = "{tokenizer}".')


def _refuse_other_target_order(label_columns: list[str], init: Provenance) -> None:
    theirs = init.label_columns
    if isinstance(theirs, list) and label_columns != theirs and set(label_columns) == set(theirs):
        raise BadInput(f"model.init predicts its targets in another order. Set data.label to {theirs}.")


def _with_column_order(experiment: Experiment, corpus: Corpus, model_columns: list[str] | None) -> Corpus:
    """Read a table again if it has the model's columns in another order."""
    if model_columns is None or "inputs" not in corpus.encoding:
        return corpus
    data_columns = corpus.encoding["inputs"]
    data_keys = [column_key(name) for name in data_columns]
    model_keys = [column_key(name) for name in model_columns]
    if data_keys == model_keys:
        return corpus
    if set(data_keys) != set(model_keys):
        raise BadInput(
            f"model.init takes the columns {abridged(model_columns)}, and this data has {abridged(data_columns)}. "
            "Name them alike, or choose them with data.features."
        )
    recipe = replace(Recipe.of(experiment), data=experiment.data.with_inputs(model_columns))
    return open_corpus(cache.prepare(recipe))


def _with_feature_numbers(experiment: Experiment, corpus: Corpus, init: Provenance) -> Corpus:
    """Read numbered features again if this data lacks the model's first or last ones."""
    data = experiment.data.numbered_like(init.encoding)
    if data == experiment.data.numbered_like(corpus.encoding) or data == experiment.data:
        return corpus
    return open_corpus(cache.prepare(replace(Recipe.of(experiment), data=data)))


def _with_known_words(experiment: Experiment, corpus: Corpus, vocabulary: list[str] | None) -> Corpus:
    """Read text again if the model knows words that this data's training split lacks, and so has made unknown."""
    if not vocabulary or "vocabulary" not in corpus.encoding or set(vocabulary) <= set(corpus.encoding["vocabulary"]):
        return corpus
    classes = len(vocabulary) if corpus.encoding["predicts_next"] else corpus.classes
    learned = Learned(classes or experiment.data.given_classes, vocabulary)
    entry = cache.prepare(Recipe.of(experiment, learned))
    return replace(open_corpus(entry), digest=corpus.digest)


def _with_standardization(federation: Federation, provenance: Provenance) -> Federation:
    """Give the federation the model's own mean and deviation, if those suit its inputs."""
    if provenance.standardization is None or provenance.scale != federation.corpus.scale:
        return federation
    mean, deviation = provenance.standardization
    was_standardized = bool(mean.any() or (deviation != 1).any())
    is_standardized = federation.normalize != "none"
    if was_standardized != is_standardized:
        raise BadInput(
            f"model.init was trained on inputs that were {'' if was_standardized else 'not '}standardized. "
            "Set data.normalize as it was there."
        )
    if not _broadcasts_over(mean.shape, federation.input_shape):
        return federation
    return replace(federation, given_standardization=provenance.standardization)


def _broadcasts_over(shape: tuple[int, ...], sample_shape: tuple[int, ...]) -> bool:
    if len(shape) != len(sample_shape):
        return False
    return all(side in (1, sample_side) for side, sample_side in zip(shape, sample_shape, strict=True))

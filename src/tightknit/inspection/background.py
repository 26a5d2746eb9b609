"""Synthetic rows that stand for the training table, made from the model's column summaries."""

import numpy as np
import scipy

from tightknit.core.arrays import Floats
from tightknit.encoding.numbers import Numbers
from tightknit.model.model import Model
from tightknit.model.summary import equal_shares, n_typical_rows
from tightknit.tables.table import Categories, Table

_RARE = "\ufffd"  # stands for the labels that a model does not store


def typical_rows(model: Model) -> Table:
    """Return rows whose columns are independent, and each distributed as in training.

    For a sparse table, return one empty row.
    """
    schema, generator = model.encoder.schema, np.random.default_rng(0)
    if model.encoder.is_sparse:
        return Table(schema, scipy.sparse.csr_array((1, len(schema.kinds))))
    summary = model.summary
    quantiles = summary.numbers.quantiles if summary else _guessed_quantiles(model)
    shares, categories = equal_shares(quantiles.shape[1]), []
    for i in schema.labelled:
        labels, counts = model.encoder.vocabularies[i].labels, None
        if summary:
            known = summary.labels[i].counts
            labels, counts = (*labels, _RARE), np.append(known, summary.labels[i].n_rare_rows)
        totals = np.cumsum(np.ones(len(labels)) if counts is None else counts)
        codes = np.searchsorted(totals, generator.permutation(shares) * totals[-1])
        drawn = [labels[code] for code in codes]
        categories.append(Categories.of(np.arange(len(drawn)), drawn))
    numbers = np.ascontiguousarray(generator.permuted(quantiles, axis=1).T)
    return Table(schema, numbers, tuple(categories))


def _guessed_quantiles(model: Model) -> Floats:
    """Estimate each numeric column's quantiles, for a model that stores no training summary.

    They come from the knots of the column's embedding, or else from a normal distribution.
    """
    shares = equal_shares(n_typical_rows(model.encoder.schema))
    if not (block := model.encoder.block(Numbers)):
        return np.empty((0, len(shares)))
    deviations = 0.74 / np.where(block.factors > 0, block.factors, np.inf)
    quantiles = block.centres[:, None] + np.outer(deviations, scipy.special.ndtri(shares))
    for j, knots in block.knots.items():
        quantiles[j] = np.quantile(knots, shares, method="nearest")
    return np.asarray(quantiles)

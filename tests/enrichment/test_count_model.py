import numpy as np
import polars as pl
import pytest
from scipy import optimize, stats

from benchmarks.enrichment_reference import golden
from models.enrichment.clustering import components
from models.enrichment.libraries import indicators
from models.stats.dispersion import estimate_dispersions
from models.stats.negative_binomial import CountModel
from models.stats.ranks import average_ranks
from models.stats.scaling import library_sizes


def draw(rng, means, dispersion):
    return rng.poisson(rng.gamma(1 / dispersion, means * dispersion)).astype(float)


@pytest.mark.parametrize("name", ["liver12", "pbmc62", "zebrafish6"])
def test_scalings_and_dispersions_are_edgers(data, name):
    theirs = golden(data, name, "select_anchor")
    sheet, table = (
        pl.read_csv(data / "enone" / name / file, separator="\t") for file in ("samples.tsv", "counts.tsv.gz")
    )
    counts = (
        theirs.join(table, on="gene", maintain_order="left")[sheet["id"].to_list()].to_numpy().T.astype(float)
    )
    for method in ("UQ", "TMM", "DESeq"):
        factors = golden(data, name, "scaling").filter(block="spike_in", method=method)["norm_factor"]
        np.testing.assert_allclose(library_sizes(counts, method) / counts.sum(1), factors, rtol=1e-10)
    design = indicators(sheet["enrich"].to_numpy())
    ours = estimate_dispersions(counts, design, np.log(library_sizes(counts, "DESeq")))
    np.testing.assert_allclose(ours.genewise, theirs["tagwise"], rtol=5e-3)
    np.testing.assert_allclose(ours.log2_cpm, theirs["AveLogCPM"], atol=1e-3)


@pytest.mark.parametrize("seed", range(4))
def test_the_fit_is_the_maximum(seed):
    rng = np.random.default_rng(seed)
    design, offsets = np.column_stack([np.ones(10), rng.normal(size=(10, 2))]), rng.normal(size=10)
    dispersion = [0.01, 0.3, 3, 20][seed]
    counts = draw(rng, np.full((10, 3), 50), 0.5)
    counts[0, 0] = 1e6
    model = CountModel.fit(counts, design, offsets, dispersion)
    for gene, fitted in enumerate(model.coefficients.T):

        def misfit(coefficients, gene=gene):
            means = np.exp(design @ coefficients + offsets)
            return -stats.nbinom.logpmf(counts[:, gene], 1 / dispersion, 1 / (1 + dispersion * means)).sum()

        assert misfit(fitted) - optimize.minimize(misfit, fitted, method="Nelder-Mead").fun < 1e-5


def test_null_p_values_are_uniform_and_empty_conditions_stay_finite():
    rng = np.random.default_rng(0)
    design, offsets = indicators(np.arange(12) % 2), rng.normal(0, 0.3, 12)
    counts = draw(rng, np.exp(offsets[:, None] + rng.normal(4, 1.5, 4000)), 0.1)
    counts[:, 0], counts[:, 1] = 0, design[:, 1] * 50
    dispersions = estimate_dispersions(counts, design, offsets)
    model = CountModel.fit(counts, design, offsets, dispersions.genewise)
    p_values, fold_changes = model.test([-1, 1])[1], model.log2_fold_change([-1, 1])
    assert dispersions.common == pytest.approx(0.1, rel=0.05)
    assert np.mean(p_values < 0.05) == pytest.approx(0.05, abs=0.012)
    assert p_values[0] > 0.99 and p_values[1] < 1e-10
    assert fold_changes[0] == pytest.approx(0, abs=1e-3) and 7 < fold_changes[1] < 10


def test_ranks_are_scipys():
    values = np.random.default_rng(0).integers(5, size=(9, 40))
    np.testing.assert_array_equal(average_ranks(values), stats.rankdata(values, axis=0))


@pytest.mark.parametrize("libraries", [12, 150])
def test_components_are_the_leading_singular_vectors(libraries):
    values = np.random.default_rng(libraries).normal(size=(libraries, 400))
    left, singular, _ = np.linalg.svd(values, full_matrices=False)
    vectors, found = components(values @ values.T, 3)
    np.testing.assert_allclose(found, singular[:3])
    np.testing.assert_allclose(np.abs(vectors.T @ left[:, :3]), np.eye(3), atol=1e-9)

"""The power-law fit against a direct implementation with SciPy, and the analysis `fit`."""

import base64
import re
import shutil

import numpy as np
import pandas
import pytest
from scipy import optimize, special, stats

import livingness
from livingness import InputError
from livingness.analyses.fit_outputs import create_fit_section
from livingness.analyses.power_law import fit_power_law
from tests.analyses.commands import invoke_app, invoke_json
from tests.support.helpers import get_test_data_path, make_test_image, write_raster
from tests.support.reference import Reference


def fit_directly(values):
    """Return the smallest distance, and its xmin and alpha. The distance is evaluated at every integer."""
    candidates = []
    for xmin in np.unique(values)[:-1]:
        if len(tail := np.sort(values[values >= xmin])) >= 10:
            alpha = optimize.minimize_scalar(
                lambda alpha, tail: alpha * np.log(tail).mean() + np.log(special.zeta(alpha, tail[0])),
                bounds=(1.01, 20),
                args=(tail,),
                options={"xatol": 1e-8},
            ).x
            x = np.arange(xmin, tail[-1] + 1)
            model = 1 - special.zeta(alpha, x + 1) / special.zeta(alpha, xmin)
            candidates.append((np.abs(model - np.searchsorted(tail, x, "right") / len(tail)).max(), xmin, alpha))
    return min(candidates)


def draw_values(kind, size, seed):
    rng = np.random.default_rng(seed)
    return {
        "zipf": rng.zipf(2.3, size),
        "lognormal": np.ceil(rng.lognormal(2, 1, size)),
        "narrow": rng.poisson(90, size),
    }[kind]


@pytest.mark.parametrize("kind", ["zipf", "lognormal", "narrow"])
@pytest.mark.parametrize("size", [50, 900])
def test_fit_matches_the_direct_implementation(kind, size):
    values = draw_values(kind, size, 0)
    fit, (distance, xmin, alpha) = fit_power_law(values, samples=5), fit_directly(values)
    assert (fit.xmin, fit.tail_count) == (xmin, (values >= xmin).sum())
    np.testing.assert_allclose([fit.alpha, fit.ks_distance, 1 + 1 / fit.zipf_exponent], [alpha, distance, alpha], 1e-4)
    assert np.isfinite(fit).all()


def test_p_value_is_seeded_and_matches_a_direct_bootstrap():
    values, rng = draw_values("zipf", 300, 5) + np.arange(300) % 2, np.random.default_rng(0)
    fit = fit_power_law(values)
    assert fit == fit_power_law(values) != fit_power_law(values, seed=1)
    tail = rng.zipf(fit.alpha, 2_000_000)
    tail, body = tail[tail >= fit.xmin], values[values < fit.xmin]
    is_tail = rng.random((400, 300)) < fit.tail_count / 300
    samples = np.where(is_tail, rng.choice(tail, is_tail.shape), rng.choice(body, is_tail.shape))
    expected = np.mean([fit_power_law(sample, samples=0).ks_distance >= fit.ks_distance for sample in samples])
    assert 0.1 < expected < 0.9
    assert fit.p_value == pytest.approx(expected, abs=0.09)  # Three standard errors.


def test_standard_error_and_lognormal_ratio():
    fits = [fit_power_law(np.random.default_rng(seed).zipf(2.5, 2000), samples=0) for seed in range(60)]
    fits = [fit for fit in fits if fit.xmin == 1]
    assert np.std([fit.alpha for fit in fits]) == pytest.approx(fits[0].alpha_error, rel=0.3)

    values = draw_values("lognormal", 5000, 1)
    fit = fit_power_law(values, samples=0)
    tail = values[values >= fit.xmin]

    def compute_log_likelihoods(parameters):
        upper, lower, bound = (stats.norm.sf(np.log(x), *parameters) for x in (tail + 0.5, tail - 0.5, fit.xmin - 0.5))
        return np.log((lower - upper) / bound)

    best = optimize.minimize(lambda x: -compute_log_likelihoods(x).sum(), [2, 1], method="Nelder-Mead").x
    differences = np.log(tail**-fit.alpha / special.zeta(fit.alpha, fit.xmin)) - compute_log_likelihoods(best)
    ratio = differences.sum() / differences.std() / len(tail) ** 0.5
    np.testing.assert_allclose([fit.lognormal_ratio, fit.lognormal_p_value], [ratio, 2 * stats.norm.cdf(ratio)], 0.01)


def test_word_frequencies_give_the_published_fit():
    fit = fit_power_law(np.loadtxt(get_test_data_path("power_law/words.txt")))
    assert (round(fit.alpha, 2), fit.xmin, fit.tail_count, fit.p_value > 0.1) == (1.95, 7, 2958, True)


def test_degenerate_samples_have_no_fit_and_invalid_ones_are_refused():
    assert fit_power_law(np.arange(1, 50)) is fit_power_law(np.ones(500)) is None
    for values, keywords in (([0, 1], {}), ([1.5], {}), ([np.nan], {}), ([1], {"seed": -1}), ([1], {"samples": -1})):
        with pytest.raises(InputError):
            fit_power_law(values, **keywords)


def test_command_fits_the_sample_by_level_and_zone_and_the_report_draws_it(korea, tmp_path):
    path = shutil.copytree(korea, tmp_path / "korea.zarr")
    assert "South Korea" in invoke_app("fit", path, "--samples", 0)
    output = invoke_json("fit", path, "--level", 1, "--samples", 100)
    assert (round(output["alpha"], 2), output["xmin"], output["tail_count"]) == (2.03, 11, 1542)
    assert [fit["zone"] for fit in output["fits"]] == [None, "South Korea", "North Korea"]
    result = livingness.open(path)
    assert pandas.read_csv(result.export(tmp_path / "fits.csv", "fits"))["p_value"][0] == output["p_value"]
    html = result.report(tmp_path / "report.html").read_text()
    charts = [base64.b64decode(text) for text in re.findall(r"image/svg\+xml;base64,([\w+/=]+)", html)]
    assert sum(b"power law, alpha 2.03" in chart for chart in charts) == 2  # The root's plot, and the section's.


@pytest.mark.parametrize("tile_size", [64, 4096])
def test_series_is_fitted_by_step_zone_and_level(tmp_path, tile_size):
    images = [make_test_image(seed, (150, 200)) for seed in (0, 1)] + [np.ones((150, 200), np.float32)]
    for index, image in enumerate(images):
        write_raster(tmp_path / f"{index}.tif", image)
    sections = {"series": {"index": [0, 1, 2]}, "zones": {"cell": 150}, "tiles": {"size": tile_size}}
    result = livingness.run({"input": tmp_path / "{index}.tif", "output": tmp_path / "out.zarr", **sections})
    table = result.fit(samples=20, seed=3).fillna({"zone": ""}).set_index(["index", "zone", "level"])
    for index in (0, 1):
        areas = {}
        for region in Reference(images[index]).regions:
            for zone in ("", f"0_{int(region.cols.mean() + 0.5) // 150}"):
                areas.setdefault((zone, region.level), []).append(len(region.rows))
        fits = {key: fit for key, values in areas.items() if (fit := fit_power_law(values, samples=20, seed=3))}
        actual = table.loc[index].dropna(subset="alpha")
        assert {key: tuple(row) for key, row in actual.loc[:, "alpha":].iterrows()} == fits
        assert len(fits) > 2
    assert table.loc[2]["count"].tolist() == [0]
    assert create_fit_section(result.store).charts[-1].title == "Level 1 by step"

"""Other libraries' EM, each as: data, start, iterations -> the parameters reached, in emdsl's names.

A peer that is not installed raises ImportError.
"""

import shutil
import subprocess
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np

warnings.filterwarnings("ignore")


def timed(function):
    began = time.perf_counter()
    function()
    return time.perf_counter() - began


def covariances(start):
    return (
        start["Sigma"] if "Sigma" in start else start["sigma2"] if "sigma2" in start else start["sigma"][:, None] ** 2
    )


def gaussian(start, pi, mu, spread):
    """A normal mixture's parameters, under the same names and shapes as the start's."""
    name = next(name for name in ("Sigma", "sigma2", "sigma") if name in start)
    spread = np.reshape(spread, start[name].shape)
    return {
        "pi": np.ravel(pi),
        "mu": np.reshape(mu, start["mu"].shape),
        name: np.sqrt(spread) if name == "sigma" else spread,
    }


def scikit_learn(x, start, iterations):
    from sklearn.mixture import GaussianMixture

    cov, count = covariances(start), len(start["pi"])
    model = GaussianMixture(
        count,
        covariance_type="full" if cov.ndim == 3 else "diag",
        tol=0,
        reg_covar=0,
        max_iter=iterations,
        init_params="random_from_data",
        weights_init=start["pi"],
        means_init=start["mu"].reshape(count, -1),
        precisions_init=np.linalg.inv(cov) if cov.ndim == 3 else 1 / cov,
    )
    return timed(lambda: model.fit(x)), gaussian(start, model.weights_, model.means_, model.covariances_)


def pomegranate(x, start, iterations):
    import torch
    from pomegranate.distributions import Bernoulli, Categorical, Normal
    from pomegranate.gmm import GeneralMixtureModel

    torch.set_default_dtype(torch.float64)
    rows, is_binary = torch.tensor(x), set(start) == {"pi", "mu"}
    if "p" in start:
        rows, classes = rows.long() - 1, [Categorical(torch.tensor(p)) for p in start["p"]]
    elif is_binary:
        classes = [Bernoulli(torch.tensor(mu)) for mu in start["mu"]]
    else:
        kind, means = "full" if "Sigma" in start else "diag", start["mu"].reshape(len(start["pi"]), -1)
        classes = [Normal(torch.tensor(m), torch.tensor(c), kind) for m, c in zip(means, covariances(start))]
    model = GeneralMixtureModel(classes, torch.tensor(start["pi"]), check_data=False)

    def run():
        for _ in range(iterations):
            model.summarize(rows)
            model.from_summaries()

    seconds, pi = timed(run), model.priors.numpy()

    def each(field):
        return np.array([getattr(component, field).numpy() for component in classes])

    if "p" in start or is_binary:
        return seconds, {"pi": pi, "mu" if is_binary else "p": each("probs")}
    return seconds, gaussian(start, pi, each("means"), each("covs"))


def stepmix(x, start, iterations):
    from stepmix import StepMix

    is_binary, count = "mu" in start, len(start["pi"])
    rows = x if is_binary else x - 1
    model = StepMix(count, measurement="binary" if is_binary else "categorical", max_iter=1, progress_bar=0).fit(
        rows[:5000]
    )
    given = model.get_parameters()
    given["weights"] = start["pi"]
    given["measurement"]["pis"] = start["mu"] if is_binary else start["p"].reshape(count, -1)
    model.set_parameters(given)

    def run():  # the body of its own loop, which cannot be given a start
        for _ in range(iterations):
            model._m_step(rows, np.exp(model._e_step(rows)[1]), sample_weight=np.ones(len(rows)))

    seconds, estimates = timed(run), model.get_parameters()
    name = "mu" if is_binary else "p"
    return seconds, {"pi": estimates["weights"], name: estimates["measurement"]["pis"].reshape(start[name].shape)}


def studenttmixture(x, start, iterations):
    from studenttmixture import EMStudentMixture

    model = EMStudentMixture(
        len(start["pi"]), tol=1e-300, reg_covar=0, max_iter=iterations, df=start["nu"][0], fixed_df=False
    )
    scale = np.moveaxis(start["Sigma"], 0, -1)
    root = np.moveaxis(np.linalg.cholesky(start["Sigma"]), 0, -1)
    model.initialize_params = lambda *_, **__: (start["mu"].copy(), scale.copy(), start["pi"].copy(), root.copy())
    fits = []
    seconds = timed(lambda: fits.append(model.fitting_restart(x, 0)))
    _, _, mu, scale, pi, nu, _ = fits[0]
    return seconds, {"pi": pi, "mu": mu, "Sigma": np.moveaxis(scale, -1, 0), "nu": nu}


R_SCRIPT = """
suppressMessages(library(mclust)); a <- commandArgs(TRUE); n <- as.integer(a[2:5])
read <- function(name, ...) array(readBin(file.path(a[1], name), "double", prod(...)), c(...))
x <- read("x", n[1], n[2]); z <- read("z", n[1], n[3]); if (n[2] == 1) x <- drop(x)
seconds <- system.time(fit <- me(x, a[6], z, control = emControl(tol = 0, itmax = n[4], eps = 0)))[["elapsed"]]
p <- fit$parameters
writeBin(c(seconds, p$pro, p$mean, if (n[2] == 1) p$variance$sigmasq else p$variance$sigma), file.path(a[1], "out"))
"""


def mclust(x, start, iterations):
    from scipy import special, stats

    if not shutil.which("Rscript"):
        raise ImportError("R")
    (rows, size), count, cov = x.shape, len(start["pi"]), covariances(start)
    scores = [stats.multivariate_normal(m, c).logpdf(x) for m, c in zip(start["mu"], cov)] + np.log(start["pi"])[
        :, None
    ]
    with tempfile.TemporaryDirectory() as folder:
        x.T.tofile(Path(folder, "x"))
        special.softmax(scores, 0).tofile(Path(folder, "z"))  # it starts from responsibilities
        Path(folder, "run.R").write_text(R_SCRIPT)
        name = "V" if size == 1 else "VVV" if cov.ndim == 3 else "VVI"
        arguments = map(str, (Path(folder, "run.R"), folder, rows, size, count, iterations, name))
        if subprocess.run(["Rscript", *arguments], capture_output=True, check=False).returncode:
            raise ImportError("mclust")
        seconds, pi, mu, spread = np.split(np.fromfile(Path(folder, "out")), [1, 1 + count, 1 + count * (1 + size)])
    spread = spread.reshape(count, size, size)
    return seconds[0], gaussian(start, pi, mu, spread if cov.ndim == 3 else spread.diagonal(0, 1, 2))


def hmmlearn(x, start, iterations):
    from hmmlearn.hmm import GaussianHMM

    model = GaussianHMM(
        len(start["mu"]),
        n_iter=iterations,
        tol=-np.inf,
        init_params="",
        implementation="scaling",
        covars_prior=0,
        min_covar=0,
    )
    model.startprob_, model.transmat_ = start["start"], start["A"]
    model.means_, model.covars_ = start["mu"][:, None], start["sigma2"][:, None]
    seconds = timed(lambda: model.fit(x))
    return seconds, {
        "start": model.startprob_,
        "A": model.transmat_,
        "mu": model.means_[:, 0],
        "sigma2": model.covars_.ravel(),
    }

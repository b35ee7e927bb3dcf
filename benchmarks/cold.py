"""A first fit in a new process, with imports and compiling. The rows come from a NumPy file."""

import importlib
import json
import os
import subprocess
import sys
import tempfile
import time
import warnings

import numpy as np

LIBRARIES = {"`dlm`": "with_dlm", "GPyTorch": "with_gpytorch", "GPJax": "with_gpjax"}


def boosting(name: str, X: np.ndarray, y: np.ndarray, new: np.ndarray, y_new: np.ndarray) -> float:
    from sklearn import ensemble

    if name == "magic":
        p = ensemble.HistGradientBoostingClassifier(random_state=0).fit(X, y).predict_proba(new)
        return -np.log(p[np.arange(len(new)), (y_new > 0) * 1]).mean()
    from scipy import optimize, stats

    k, loss = len(y) // 10, "poisson" if name == "randhie" else "squared_error"
    model = ensemble.HistGradientBoostingRegressor(loss=loss, random_state=0).fit(X[k:], y[k:])

    def log_loss(spread: float, mean: np.ndarray, y: np.ndarray) -> float:
        if name == "protein":
            return -stats.norm.logpdf(y, mean, spread).mean()
        return -stats.nbinom.logpmf(y, spread, spread / (spread + mean)).mean()

    held = model.predict(X[:k]), y[:k]
    spread = optimize.minimize_scalar(log_loss, args=held, bounds=(0.01, 100)).x
    return log_loss(spread, model.predict(new), y_new)


def child(path: str, name: str, label: str, job: str) -> None:
    """Print when the fit ended, and then its held-out loss."""
    warnings.simplefilter("ignore")
    X, y, new, y_new = np.load(path).values()
    if label not in LIBRARIES:
        loss = boosting(name, X, y, new, y_new)
        return print(time.time(), loss)
    start = time.time()
    from common import tasks

    shared = (label != "`dlm`") * (time.time() - start)  # a peer is not charged for importing dlm
    library, winner = importlib.import_module(f"common.{LIBRARIES[label]}"), json.loads(job)
    steps = int(np.median([steps or np.inf for steps in winner["steps"]]))
    model = library.fit(
        tasks.Rows(name, X, y), steps, 0, os.cpu_count(), None, **winner["settings"]
    )
    print(time.time() - shared, tasks.log_loss(model, tasks.Rows(name, new, y_new)))


def main() -> None:
    import pandas as pd
    from common import page, tasks

    found = []
    with tempfile.TemporaryDirectory() as folder:
        for name, winners in json.loads(page.WINNERS.read_text())["race"].items():
            train, test = tasks.load(name)
            np.savez(path := f"{folder}/{name}.npz", *train[1:], *test[1:])
            for label in 3 * ["`dlm`", "GPyTorch", "Boosted trees"] + ["GPJax"]:
                command = [
                    sys.executable,
                    __file__,
                    path,
                    name,
                    label,
                    json.dumps(winners.get(label)),
                ]
                start = time.time()
                end, loss = map(float, subprocess.check_output(command).split())
                found.append((f"`{name}`", label, f"{end - start:.2f}", loss))
    table = pd.DataFrame(found, columns=["Data", "Contender", "Seconds", "Held-out log loss"])
    table = table.astype({"Seconds": float}).groupby(["Data", "Contender"], sort=False).median()
    table["Seconds"] = table["Seconds"].map("{:.1f}".format)
    page.publish("cold", table.reset_index(), "gpytorch", "torch", "gpjax", "scikit-learn")


if __name__ == "__main__":
    child(*sys.argv[1:]) if sys.argv[1:] else main()

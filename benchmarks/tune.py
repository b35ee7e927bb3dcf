"""Find each contender's quickest setting, and the steps that it needs. `race.py` times them.

A run is a whole fit with a budget of steps. The setting is found without the test rows. Then the
budget climbs a ladder until the fit reaches its goal.
"""

import json
import warnings
from functools import partial

from common import contenders, page, search, tasks, with_dlm
from common.search import Excess
from common.tasks import SEEDS, Rows
from joblib import Parallel, delayed

from dlm.gp.sparse import Parameters

# The data, the held-out loss to reach, and how near to the default's validation loss tuning aims.
RACES = [
    ("protein", 1.02, 0.02),
    ("magic", 0.30, 0.01),
    ("randhie", 2.13, 0.005),
    ("randhie", 2.12, 0.002),
]


def winners(
    trial: tuple[Rows, Excess], final: tuple[Rows, Excess], held: Parameters | None = None
) -> dict[str, dict]:
    """For each contender, its setting and the steps for each seed; None where it never arrives."""
    warnings.simplefilter("ignore")  # many of the settings tried are bad ones
    found, name = {}, final[0].name
    seeds = 3 if name == "randhie" else 1 if held else 2  # to judge a setting; short runs vary more
    for label, families in contenders.families(name, held is not None).items():
        on_trial, on_final = (
            partial(contenders.LIBRARIES[label].fit, rows, held=held) for rows, _ in (trial, final)
        )
        run = search.quickest(on_trial, families, trial[1], seeds)
        lowest = run._replace(steps=max(run.steps // 4, 1))
        steps = [search.climb(on_final, final[1], lowest, search.RUNG, seed) for seed in SEEDS]
        found[label] = {"settings": run.settings, "steps": steps}
        print(name, label, found[label], flush=True)
    return found


def to_held_out_loss(name: str, target: float, slack: float) -> dict[str, dict]:
    train, test = tasks.load(name)
    cut = len(train.y) * 4 // 5
    part, validation = train.take(slice(cut)), train.take(slice(cut, None))
    near = tasks.log_loss(with_dlm.fit(part, 300, 0, 1, None), validation) + slack
    trial = part, lambda model: tasks.log_loss(model, validation) - near
    return winners(trial, (train, lambda model: tasks.log_loss(model, test) - target))


def to_optimum(name: str) -> dict[str, dict]:
    rows = tasks.load(name)[0]
    held = with_dlm.held_kernel(rows)
    least = tasks.objective(with_dlm.fit(rows, 500, 0, 1, held, schedule=None), rows)
    goal = rows, lambda model: tasks.objective(model, rows) - least - 1e-3
    return winners(goal, goal, held)


if __name__ == "__main__":
    jobs = {("fixed kernel", name): delayed(to_optimum)(name) for name in tasks.SIZES}
    jobs |= {("race", f"{r[0]} to {r[1]:.2f}"): delayed(to_held_out_loss)(*r) for r in RACES}
    table = {"race": {}, "fixed kernel": {}}
    for (title, task), found in zip(jobs, Parallel(n_jobs=-1)(jobs.values()), strict=True):
        table[title][task] = found
    page.WINNERS.write_text(json.dumps(table, indent=1) + "\n")

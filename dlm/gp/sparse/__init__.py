"""The sparse GP. A fit goes from `estimators` and `base` through `plan` to `training`."""

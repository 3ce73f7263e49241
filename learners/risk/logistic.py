"""Ridge logistic regression, the baseline for a small table."""

import numpy as np
from sklearn.linear_model import LogisticRegression

from learners.risk.cohort import PatientFeatures, RiskCohort, WeightArrays
from learners.risk.preprocessing import flatten_features
from learners.shapes import Float64Array

PRIOR_VARIANCE = 0.1
"""A coefficient's prior variance: odds ratios above 2 per standard deviation are rare."""


class LogisticMethod:
    """Logistic regression with a fixed L2 penalty."""

    def fit(self, training: RiskCohort, held_out: RiskCohort, seed: int) -> WeightArrays:
        fitted = LogisticRegression(alpha=1 / PRIOR_VARIANCE, max_iter=500)
        fitted.fit(flatten_features(training.patients), training.diseased)
        return {"slopes": fitted.coef_[0], "intercept": fitted.intercept_}

    def predict_log_odds(self, weights: WeightArrays, patients: PatientFeatures) -> Float64Array:
        return np.asarray(flatten_features(patients) @ weights["slopes"] + weights["intercept"])

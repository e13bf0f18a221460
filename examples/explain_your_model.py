"""Explain a scikit-learn pipeline of your own. The data are simulated, with one interaction to find."""

from itertools import combinations

import numpy as np
import pandas as pd
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVR

from neuropvs import explain

rng = np.random.default_rng(0)
regions = ["insula", "precuneus", "cuneus", "putamen", "thalamus", "amygdala"]
X = pd.DataFrame(rng.standard_normal((600, 6)), columns=regions)
X += 0.7 * rng.standard_normal((600, 1))  # a global factor
y = np.tanh(X.insula) + 0.5 * X.precuneus * X.putamen + 0.5 * rng.standard_normal(600)

train = X[:450]
test = X[450:]
model = make_pipeline(StandardScaler(), SVR(C=3, gamma=0.05))
model.fit(train, y[:450])

shap = explain.shap_importance(model, test, background=train)
interaction = explain.h_statistic(model, test)
table = pd.DataFrame({"importance": shap.importance, "error": shap.error, "h": interaction})
print(table.set_axis(regions).round(3))

pairs = list(combinations(regions, 2))
pair_interaction = explain.h_pairwise(model, test, pairs)
print("\nStrongest pair:", pairs[pair_interaction.argmax()])

print("\nAccumulated local effect of the insula:")
print(explain.ale(model, test, "insula", bins=5).round(2))

"""What the RVFLDL estimators share: their fitted attributes, and updates."""

from dataclasses import replace
from typing import Any, Self

import numpy as np

from rvfldl_dask._data.labels import united
from rvfldl_dask._estimators.base import Estimator, fact, fitted, floats
from rvfldl_dask._estimators.groups import with_groups
from rvfldl_dask._estimators.inputs import as_source, executor_for
from rvfldl_dask._model.training import learn_more, train
from rvfldl_dask._model.updating import update


class RVFLDLEstimator(Estimator):
    """Base of the estimators that keep their sums."""

    n_hidden_, n_runs_, gamma_, mu1_ = fact("n_hidden"), fact("n_runs"), fact("gamma"), fact("mu1")
    round_errors_, fold_scores_ = fact("round_errors", floats), fact("fold_scores", floats)
    dictionary_ = fitted(lambda model: model.predictor.dictionary and model.predictor.dictionary.weights)

    def _partial_fit(self, X: Any, y: Any, classes: Any, sample_weight: Any, groups: Any = None) -> Self:
        """On an error the model stays as it was."""
        spec, first = self._spec(), not self.__sklearn_is_fitted__()
        source = as_source(self, X, y, sample_weight, spec.task_type, None if first else self._model.schema)
        source = with_groups(source, groups)
        if classes is not None and source.classes is not None:
            everything = united(np.unique(classes), source.classes)
            source = source if len(everything) == len(source.classes) else replace(source, classes=everything)
        with executor_for(source, self.verbose) as executor:
            if first:
                return self._adopt(train(spec, source, executor))
            if source.store is not None:
                return self._adopt(update(self._model, spec, source, executor))
            return self._adopt(learn_more(self._model, spec, source, spec.decay, executor))

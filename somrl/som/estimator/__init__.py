"""The maps as scikit-learn estimators. Import this lazily, because scikit-learn loads slowly."""

from somrl.som.estimator.base import BaseSOM
from somrl.som.estimator.extended import ExtendedSOM
from somrl.som.estimator.flat import SOM
from somrl.som.estimator.hierarchical import HierarchicalSOM

__all__ = ["SOM", "BaseSOM", "ExtendedSOM", "HierarchicalSOM"]

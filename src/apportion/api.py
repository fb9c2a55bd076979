"""The public names."""

from apportion.arrays import explained_variance_per_output, mean_squared_error_per_output, r2_per_output, r2_score
from apportion.baseline.thresholds import ConstantThreshold, StandardDeviationThreshold, Threshold
from apportion.calculators.cbpe import CBPE
from apportion.calculators.chunkers import CountBasedChunker, DefaultChunker, PeriodBasedChunker, SizeBasedChunker
from apportion.calculators.distributions import CategoricalDistributionCalculator, ContinuousDistributionCalculator
from apportion.calculators.dle import DLE
from apportion.calculators.loading import load
from apportion.calculators.multivariate import DataReconstructionDriftCalculator, DomainClassifierCalculator
from apportion.calculators.performance import PerformanceCalculator
from apportion.calculators.quality import MissingValuesCalculator, NumericalRangeCalculator, UnseenValuesCalculator
from apportion.calculators.statistics import (
    SummaryStatsAvgCalculator,
    SummaryStatsMedianCalculator,
    SummaryStatsRowCountCalculator,
    SummaryStatsStdCalculator,
    SummaryStatsSumCalculator,
)
from apportion.calculators.univariate import UnivariateDriftCalculator
from apportion.database.session import connect
from apportion.errors import (
    ApportionError,
    InvalidArgumentsError,
    InvalidDataError,
    NotFittedError,
    StorageError,
    UndefinedMetricError,
    UndefinedMetricWarning,
)
from apportion.incidents.incidents import Incidents, find_incidents
from apportion.macros import install_macros
from apportion.metrics.custom import Metric
from apportion.report.writing import write_report
from apportion.results.rankers import AlertCountRanker, CorrelationRanker
from apportion.results.result import Result

__all__ = [
    "CBPE",
    "DLE",
    "AlertCountRanker",
    "ApportionError",
    "CategoricalDistributionCalculator",
    "ConstantThreshold",
    "ContinuousDistributionCalculator",
    "CorrelationRanker",
    "CountBasedChunker",
    "DataReconstructionDriftCalculator",
    "DefaultChunker",
    "DomainClassifierCalculator",
    "Incidents",
    "InvalidArgumentsError",
    "InvalidDataError",
    "Metric",
    "MissingValuesCalculator",
    "NotFittedError",
    "NumericalRangeCalculator",
    "PerformanceCalculator",
    "PeriodBasedChunker",
    "Result",
    "SizeBasedChunker",
    "StandardDeviationThreshold",
    "StorageError",
    "SummaryStatsAvgCalculator",
    "SummaryStatsMedianCalculator",
    "SummaryStatsRowCountCalculator",
    "SummaryStatsStdCalculator",
    "SummaryStatsSumCalculator",
    "Threshold",
    "UndefinedMetricError",
    "UndefinedMetricWarning",
    "UnivariateDriftCalculator",
    "UnseenValuesCalculator",
    "connect",
    "explained_variance_per_output",
    "find_incidents",
    "install_macros",
    "load",
    "mean_squared_error_per_output",
    "r2_per_output",
    "r2_score",
    "write_report",
]

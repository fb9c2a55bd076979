"""The thresholds, where NannyML's scripts look for them."""

from apportion.baseline.thresholds import ConstantThreshold, StandardDeviationThreshold, Threshold

__all__ = ["ConstantThreshold", "StandardDeviationThreshold", "Threshold"]

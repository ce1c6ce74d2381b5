"""The three scikit-learn estimators, their tuning and their error bars."""

"""The two scikit-learn estimators and their tuning."""

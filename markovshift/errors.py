"""What the package raises and warns of, beside ValueError and TypeError for bad input."""


class AccuracyError(ArithmeticError):
    """A number cannot be computed to its stated accuracy, so none is returned.

    Examples
    --------
    >>> ms.alpha([0.0, 1.0], [5.0, 6.0])  # doctest: +ELLIPSIS
    Traceback (most recent call last):
    markovshift.errors.AccuracyError: ...
    """


class DoesNotApply(ValueError):
    """A measurement has no value at these settings. Its message says why.

    Raise it in a measurement of your own: the cell is then NaN, with the reason in the variable's
    attribute ``why_nan``, and does not count as failed.

    Examples
    --------
    >>> def depth(trial):
    ...     if not hasattr(trial.fitted, "get_depth"):
    ...         raise ms.DoesNotApply("the estimator is no tree")
    ...     return trial.fitted.get_depth()
    """


class Notice(UserWarning):
    """The input was accepted after a change that the user should know of.

    Examples
    --------
    To stop at any such change:

    >>> import warnings
    >>> with warnings.catch_warnings(action="error", category=ms.Notice):  # doctest: +ELLIPSIS
    ...     ms.FiniteChain([[90, 10], [40, 60]])
    Traceback (most recent call last):
    markovshift.errors.Notice: ...
    """

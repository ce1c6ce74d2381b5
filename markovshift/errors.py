"""What the package raises and warns of, beside ValueError and TypeError for bad input."""


class AccuracyError(ArithmeticError):
    """A number cannot be computed to its stated accuracy, so none is returned.

    Parameters
    ----------
    *args
        The message, which says what is out of reach and what may help.

    References
    ----------
    Higham (2002), *Accuracy and Stability of Numerical Algorithms*, second edition, on why a
    well-posed question may have no accurate answer in floating point. The "Limits" of each page of
    the manual say where this error is raised.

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

    Parameters
    ----------
    *args
        The reason.

    References
    ----------
    Morris, White and Crowther (2019), Using simulation studies to evaluate statistical methods,
    *Statistics in Medicine* 38, on why a study should report its missing estimates.

    Examples
    --------
    >>> def depth(trial):
    ...     if not hasattr(trial.fitted, "get_depth"):
    ...         raise ms.DoesNotApply("the estimator is no tree")
    ...     return trial.fitted.get_depth()
    """


class Notice(UserWarning):
    """The input was accepted after a change that the user should know of.

    Parameters
    ----------
    *args
        The message, which says what was changed or assumed.

    References
    ----------
    "The warnings filter" in the documentation of Python's ``warnings`` module says how to silence
    a category of warnings, or turn it into an error.

    Examples
    --------
    To stop at any such change:

    >>> import warnings
    >>> with warnings.catch_warnings(action="error", category=ms.Notice):  # doctest: +ELLIPSIS
    ...     ms.FiniteChain([[90, 10], [40, 60]])
    Traceback (most recent call last):
    markovshift.errors.Notice: ...
    """

"""What the package raises and warns of, beside ValueError and TypeError for bad input."""


class AccuracyError(ArithmeticError):
    """A number cannot be computed to its stated accuracy, so none is returned."""


class Notice(UserWarning):
    """The input was accepted after a change that the user should know of."""

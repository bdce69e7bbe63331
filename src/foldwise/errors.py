"""The errors that foldwise raises on purpose."""


class InputError(ValueError):
    """The data, model or settings cannot be used. The message gives the problem and the remedy."""


class FitError(RuntimeError):
    """One fit failed, so there is no score. The message names the fit."""


class DivergenceError(FitError):
    """A fit's loss or weights blew up. The message names the fit and the epoch."""

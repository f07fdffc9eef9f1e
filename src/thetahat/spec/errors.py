"""The ways a fit can end without an estimate, and the wording they share."""

from collections.abc import Iterable, Mapping, Sequence


class ThetahatError(Exception):
    """Base of every error that thetahat raises on purpose."""


class DataError(ThetahatError, ValueError):
    """The data hold values that the model cannot use."""


class ModelError(ThetahatError, ValueError):
    """The model or the call is not specified correctly."""


class CannotSimulateError(ModelError):
    """The model leaves out something that drawing new data needs."""


class EstimationError(ThetahatError):
    """The data and model are valid, but there is no estimate. `names` are the parameters at fault."""

    status = "failed"

    def __init__(self, message: str, names: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.names = tuple(names)


class NoMLEError(EstimationError):
    """The likelihood has no maximum: its supremum is infinite or is not attained."""

    status = "no_mle"


class NotIdentifiedError(EstimationError):
    """The likelihood has a ridge: many parameter values fit equally well."""

    status = "not_identified"


class ConvergenceError(EstimationError):
    """The search failed. `best` is the best point that it reached."""

    def __init__(self, message: str, best: Mapping[str, float] | None = None) -> None:
        super().__init__(message, tuple(best or ()))
        self.best = dict(best or {})


def listing(names: Iterable[object], most: int = 12) -> str:
    """'a, b and c', cut short when there are many."""
    words = [str(name) for name in names]
    if len(words) > most:
        words = [*words[:most], f"{len(words) - most:,} more"]
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def unknown(kind: str, name: object, valid: Iterable[object]) -> str:
    """The message for a name that does not exist, with the nearest one that does."""
    from difflib import get_close_matches

    choices = {str(choice).casefold(): choice for choice in valid}
    nearest = get_close_matches(str(name).casefold(), choices, n=1)
    hint = f" Did you mean {choices[nearest[0]]!r}?" if nearest else ""
    offer = f" The choices are {listing(choices.values(), 30)}." if choices else ""
    return f"There is no {kind} {name!r}.{hint}{offer}"


def needs_rows(purpose: str) -> ModelError:
    return ModelError(f"{purpose} needs the rows of the fit, which this copy of it does not hold. Fit the model again.")

"""What the index asks of a way to search: the line, the tree or a table of distances."""

from abc import ABC, abstractmethod

from markovshift._checks import Floats
from markovshift.neighbors.moments import Request


class Search(ABC):
    """Searches over weighted locations. A ball's *sums* are its count, then its sums of y."""

    @abstractmethod
    def ball_sums(self, queries: Floats, radii: Floats, n_jobs: int | None) -> Floats:
        """The sums (m, r, 1 + p) of the balls whose ``radii`` (m, r) ascend along each row."""

    @abstractmethod
    def ranked_sums(
        self, queries: Floats, kappa: Floats, beta: float, n_jobs: int | None
    ) -> tuple[Floats, Floats]:
        """The sums (m, 1 + p) and the radii (m,) of the balls that the balance rule picks."""

    @abstractmethod
    def moments(
        self, queries: Floats, request: Request, n_products: int, n_jobs: int | None
    ) -> Floats:
        """The sums (m, shells, products) that ``request`` describes."""

    @abstractmethod
    def unweighted(self) -> "Search":
        """The same locations, each counted once and without y."""

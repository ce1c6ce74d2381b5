from .chain import plot_chain as plot_chain
from .coverage import plot_coverage as plot_coverage
from .gap import plot_gap as plot_gap
from .pair import plot_pair as plot_pair
from .result import plot_result as plot_result
from .style import save_figure as save_figure
from .timescales import plot_timescales as plot_timescales
from .validation import plot_validation as plot_validation

from . import data as data
from . import image as image
from . import nets as nets
from . import ops as ops
from . import plots as plots
from . import tasks as tasks
from . import training as training
from .compilation import use_compilation_cache as use_compilation_cache
from .model import Committee as Committee
from .model import Comparison as Comparison
from .model import Evaluation as Evaluation
from .model import Model as Model
from .model import calibrate as calibrate
from .model import compare as compare
from .model import evaluate as evaluate
from .model import load as load
from .training import SGD as SGD
from .training import Adam as Adam
from .training import Muon as Muon
from .training import Recipe as Recipe
from .training import default_recipe as default_recipe
from .training import fit as fit
from .training import fit_committee as fit_committee

__version__: str

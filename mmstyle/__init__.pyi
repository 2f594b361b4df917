# The public names. lazy_loader reads this file, and imports each on first use.
from .corpus.arrays import save_npz as save_npz
from .corpus.downloads import fetch_data as fetch_data
from .errors import Stopped as Stopped
from .errors import TrainingError as TrainingError
from .errors import UserError as UserError
from .extraction.features_file import extract as extract
from .hookspecs import hookimpl as hookimpl
from .inspection import inspect_data as inspect_data
from .listing import list_components as list_components
from .recipe.files import copy as copy
from .reports.api import report as report
from .reports.diagnosis import doctor as doctor
from .runs.api import Run as Run
from .runs.api import evaluate as evaluate
from .runs.api import load as load
from .runs.api import predict as predict
from .runs.api import transfer as transfer
from .runs.check import check as check
from .runs.train import resume as resume
from .runs.train import run as run
from .serving.export import export as export
from .serving.pack import pack as pack
from .serving.server import serve as serve
from .storage.cache import cache_size as cache_size
from .storage.cache import clear_cache as clear_cache
from .studies.ablate import Study as Study
from .studies.ablate import ablate as ablate
from .studies.search import Search as Search
from .studies.search import search as search
from .timelines.api import timeline as timeline

__version__: str

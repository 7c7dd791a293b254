from . import qupath as qupath
from .api import Results as Results
from .api import report as report
from .api import segment as segment
from .api import serve_review as serve_review
from .api import write_sample_sheet as write_sample_sheet
from .culture.pipeline.commands import measure_sheaths as measure_sheaths
from .culture.pipeline.demo import demo_cultures as demo_cultures
from .culture.settings import SheathSettings as SheathSettings
from .culture.training.commands import evaluate_sheaths as evaluate_sheaths
from .culture.training.commands import train_sheaths as train_sheaths
from .errors import MyelinscopeError as MyelinscopeError
from .nerve.pipeline.commands import measure as measure
from .nerve.pipeline.demo import demo as demo
from .nerve.pipeline.thresholds import filter_fibers as filter_fibers
from .nerve.results.export import export_masks as export_masks
from .nerve.results.slide import SlideResult as SlideResult
from .nerve.selection import Selection as Selection
from .nerve.training.evaluation import evaluate as evaluate
from .nerve.training.train import train as train
from .slides.slide import Slide as Slide

__version__: str

"""score-shrec17: a folder of ranked lists, as the track scores it."""

from mv3d.evaluation.ranked_lists import Shrec17Scores, score_ranked_lists
from mv3d.settings import Shrec17Settings
from mv3d.settings.keywords import with_keywords
from mv3d.storage.folder import Folder


@with_keywords(Shrec17Settings)
def score_shrec17(settings: Shrec17Settings) -> Shrec17Scores:
    """Score one folder of ranked lists."""
    return score_ranked_lists(Folder.at(settings.results), str(settings.labels))

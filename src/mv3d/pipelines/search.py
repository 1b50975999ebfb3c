"""search: the shapes of an index that are most like a mesh."""

from dataclasses import replace

from mv3d.errors import UsageError
from mv3d.retrieval.index import Index, SearchResult
from mv3d.settings import SearchSettings
from mv3d.settings.keywords import with_keywords
from mv3d.storage.ownership import claim_file, png_of, signed_png


@with_keywords(SearchSettings)
def search(settings: SearchSettings) -> SearchResult:
    """Find the shapes that are most like one mesh."""
    if settings.picture and not str(settings.picture).lower().endswith(".png"):
        raise UsageError(f"--picture is {settings.picture}. Give a name that ends in .png.")
    file = claim_file(settings.picture, png_of("search"), "--picture") if settings.picture else None
    index = Index(settings.index, settings.device, settings.up, settings.units)
    result = index.search(settings.mesh, settings.top, settings.size_within)
    if not file:
        return result
    folder, name = file
    folder.write(name, signed_png(index.picture(settings.mesh, result), "search"))
    return replace(result, picture=str(folder / name))

"""search: the shapes of an index that are most like a mesh."""

from dataclasses import replace

from mv3d.datasets.collections import named_files
from mv3d.errors import MeshError, UsageError
from mv3d.preprocess.preprocessor import Refusal
from mv3d.reports.progress import progress
from mv3d.retrieval.index import Index, SearchResult
from mv3d.settings import SearchSettings
from mv3d.settings.keywords import with_keywords
from mv3d.storage.folder import Folder
from mv3d.storage.ownership import claim_file, png_of, signed_png


@with_keywords(SearchSettings)
def search(settings: SearchSettings) -> SearchResult:
    """Find the shapes that are most like each mesh. Among several, a bad file is listed and does not stop the rest."""
    if not settings.mesh:
        raise UsageError("Name at least one mesh, or a folder of them, after the index.")
    is_single = len(settings.mesh) == 1 and not Folder.at(settings.mesh[0]).is_folder()
    if settings.picture and not is_single:
        raise UsageError("--picture shows one query. Name one mesh, or leave it out.")
    if settings.picture and not str(settings.picture).lower().endswith(".png"):
        raise UsageError(f"--picture is {settings.picture}. Give a name that ends in .png.")
    file = claim_file(settings.picture, png_of("search"), "--picture") if settings.picture else None
    index = Index(settings.index, settings.device, settings.up, settings.units)
    if not is_single:
        return _search_all(index, settings)
    result = index.search(settings.mesh[0], settings.top, settings.size_within)
    if not file:
        return result
    folder, name = file
    folder.write(name, signed_png(index.picture(settings.mesh[0], result), "search"))
    return replace(result, picture=str(folder / name))


def _search_all(index: Index, settings: SearchSettings) -> SearchResult:
    files, joined = named_files(settings.mesh), SearchResult(None, [])
    with progress("search", len(files)) as advance:
        for name in files:
            try:
                result = index.search(name, settings.top, settings.size_within)
            except MeshError as error:
                joined.failures.append(Refusal(name, str(error).removeprefix(f"{Folder.at(name)}: ")))
            else:
                joined.results.extend(result.results)
                joined.other_units.extend(result.other_units)
            advance(1)
    return joined

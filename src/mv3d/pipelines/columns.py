"""render, sample-points, import-images and add-column: each fills a column of a dataset."""

from mv3d.datasets.building.column import ColumnResult, fill_column
from mv3d.datasets.collections import image_collection, mesh_collection
from mv3d.datasets.image_names import check_camera_order
from mv3d.preprocess.config import backend_for, point_config, rig_config, view_config, view_count
from mv3d.preprocess.kinds import registered_config
from mv3d.settings import AddColumnSettings, ImportSettings, RenderSettings, SampleSettings
from mv3d.settings.keywords import with_keywords
from mv3d.storage.folder import Folder


@with_keywords(RenderSettings)
def render_views(settings: RenderSettings) -> ColumnResult:
    """Scan, then render the shapes that the column lacks."""
    config, backend = view_config(settings), backend_for(settings.shading, settings.backend)
    return fill_column(settings, mesh_collection(Folder.at(settings.mesh_dir)), config, backend)


@with_keywords(SampleSettings)
def sample_points(settings: SampleSettings) -> ColumnResult:
    """Scan, then sample the shapes that the column lacks."""
    return fill_column(settings, mesh_collection(Folder.at(settings.mesh_dir)), point_config(settings))


@with_keywords(ImportSettings)
def import_images(settings: ImportSettings) -> ColumnResult:
    """Make a column of views from images: of a dataset of meshes, by name, or else as a dataset of their own."""
    config = rig_config(settings, "imported")
    collection = image_collection(Folder.at(settings.image_dir), view_count(config))
    check_camera_order(collection.images.values(), settings.config)
    return fill_column(settings, collection, config)


@with_keywords(AddColumnSettings)
def add_column(settings: AddColumnSettings) -> ColumnResult:
    """Scan, then make a registered kind of input of the shapes that its column lacks."""
    return fill_column(settings, mesh_collection(Folder.at(settings.mesh_dir)), registered_config(settings.kind))

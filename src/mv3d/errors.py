"""Errors whose message is meant for the user: each gives the cause and the remedy."""


class Mv3dError(Exception):
    """The command cannot go on."""


class UsageError(Mv3dError):
    """A setting is wrong or missing."""


class MeshError(Mv3dError):
    """One mesh is unusable. Other meshes are not affected."""

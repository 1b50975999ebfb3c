"""Errors whose message is meant for the user: each gives the cause and the remedy."""


class Mv3dError(Exception):
    """The command cannot go on."""


class UsageError(Mv3dError):
    """A setting is wrong or missing."""


class MeshError(Mv3dError):
    """One mesh is unusable. Other meshes are not affected."""

    def __init__(self, cause: str, may_pass: bool = False) -> None:
        super().__init__(cause)
        self.may_pass = may_pass
        """Whether the cause lies outside the file, so that the next command should try it again."""


class MachineError(Mv3dError):
    """The disk, the network or the GPU failed. The work is tried again, and no mesh is blamed."""

"""The exceptions whose messages are written for the user."""


class TutlibError(ValueError):
    """Raised for an invalid argument, input file or environment. The command line prints no traceback for it."""


class ModelInputError(TutlibError, RuntimeError):
    """Raised when a model or a transform rejects its input. It is a RuntimeError too, as in plain PyTorch."""

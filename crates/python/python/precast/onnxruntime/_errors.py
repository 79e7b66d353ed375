"""ONNX Runtime's exceptions. Each is a `precast.Error` too."""

import precast


class Fail(precast.Error):
    """A model could not be compiled or run."""


class InvalidArgument(Fail, precast.InputError):
    """An input, a name or an option does not suit the model."""


class InvalidGraph(Fail, precast.ModelError):
    """The model breaks a rule, or has operators that precast cannot compile."""


class InvalidProtobuf(Fail, precast.ModelError):
    """The file is not a model."""


class NoSuchFile(Fail, precast.MissingFileError):
    """There is no file at the path."""


class NotImplemented(Fail, NotImplementedError):
    """A feature of ONNX Runtime that precast lacks."""


class RuntimeException(Fail):
    """The device failed, or has too little memory."""


class EPFail(Fail):
    """Never raised: it is here for the packages that catch it."""


class EngineError(Fail):
    """Never raised: it is here for the packages that catch it."""


class ModelLoaded(Fail):
    """Never raised: it is here for the packages that catch it."""


class ModelLoadCanceled(Fail):
    """Never raised: it is here for the packages that catch it."""


class ModelRequiresCompilation(Fail):
    """Never raised: it is here for the packages that catch it."""


class NoModel(Fail):
    """Never raised: it is here for the packages that catch it."""


class NotFound(Fail):
    """Never raised: it is here for the packages that catch it."""


def translated(error: precast.Error) -> Fail:
    """ONNX Runtime's exception for one of precast's."""
    match error:
        case precast.InputError():
            return InvalidArgument(*error.args)
        case precast.MissingFileError():
            return NoSuchFile(*error.args)
        case precast.ArtifactError():
            return InvalidProtobuf(*error.args)
        case precast.ModelError():
            return InvalidGraph(*error.args)
        case precast.DeviceError():
            return RuntimeException(*error.args)
    return Fail(*error.args)

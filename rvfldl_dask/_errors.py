"""Errors that a user can act on. The command line prints them without a traceback."""


class RVFLDLError(Exception):
    """Base of every error whose message names a cause that the user can mend."""


class InputError(RVFLDLError, ValueError):
    """Data, a setting or a config cannot be used as given."""


class StorageError(RVFLDLError):
    """A store, model or registry is missing, damaged, in the way, or cannot be written."""


class ClusterError(RVFLDLError):
    """The Dask cluster cannot be reached or cannot do the job."""


class DataWarning(UserWarning):
    """The model was trained, but something about the data or the result needs its owner's attention."""

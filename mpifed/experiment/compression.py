"""The section `[compression]`: how uploads are made smaller. The compressors are in `mpifed.uploads.compression`."""

from mpifed.experiment.fields import Section, setting


class CompressionSettings(Section):
    """The keys that all compressors have."""

    kind: str
    error_feedback: bool = setting("Each client adds what it left out to its next update", False)

"""Other formats and frameworks. Each has a folder or module that is imported when it is used."""

from gym_recorders.interop.conversion import FORMATS, Conversion, export_dataset, import_dataset

__all__ = ["FORMATS", "Conversion", "export_dataset", "import_dataset"]

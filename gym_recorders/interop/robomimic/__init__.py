"""The HDF5 files of robomimic and Isaac Lab."""

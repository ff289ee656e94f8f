"""RLDS datasets, as TensorFlow Datasets stores them."""
